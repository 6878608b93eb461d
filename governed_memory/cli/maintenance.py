"""Commands that maintain a memory: checking, counting, and changing its key, embedder or time."""

import os
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path

import click
from rich.filesize import decimal

from governed_memory import GovernedMemory, MasterKeyError, StorageError, VaultKey
from governed_memory.authoring.checks import policy_warnings
from governed_memory.cli.agents import inspect_agent
from governed_memory.cli.embedders import load_embedder
from governed_memory.cli.options import (
    Settings,
    all_given,
    as_operator,
    open_admin,
    open_any_admin,
    open_memory,
    require_memory,
    require_tenant,
    using,
)
from governed_memory.cli.output import (
    CommandError,
    Screen,
    counted,
    in_utc,
    print_json,
    progress_callback,
    warn,
)
from governed_memory.engine.doctor import Finding, diagnose
from governed_memory.ledger.database import Database
from governed_memory.ledger.master_keys import ExplicitKey, explicit_key
from governed_memory.ledger.vault import VAULT_KEY_VARIABLE
from governed_memory.types import Rotation

_AGENT_HELP = {"--agent": "MODULE:ATTRIBUTE of a graph or an agent to check. It is imported."}
_AGENT_CHECKS = {
    "tools": "Every tool that was found is guarded.",
    "input": "No key of its input holds text of an unnamed source.",
    "storage": "It holds no stock store. One that its code opens while it runs cannot be seen from here.",
}
_STYLES = {"ok": "green", "warning": "yellow", "failed": "bold red", "skipped": "dim"}
_LONGEST_KEY_FILE = 4_096


@click.command()
@using("--memory", "--embedder", "--chroma", "--agent", helps=_AGENT_HELP)
def doctor(settings: Settings) -> None:
    """Check the ledger, keys, embedder and index.

    It looks at every tenant, and changes nothing. With --agent it checks that agent instead, for each way
    by which text reaches it or outlives its run without passing a gate. The exit code is 1 if a check fails.
    """
    findings, screen = [], Screen()
    for finding in _check_memory(settings) if settings.agent is None else _check_agent(settings.agent):
        findings.append(finding)
        if not settings.as_json:
            status = (f"{finding.status:<8}", _STYLES[finding.status])
            screen.row(status, (f"{finding.check:<17}", "bold"), finding.message)
    ok = all(finding.status != "failed" for finding in findings)
    if settings.as_json:
        print_json({"ok": ok, "checks": findings})
    if not ok:
        click.get_current_context().exit(1)


def _check_memory(settings: Settings) -> Iterator[Finding]:
    return diagnose(
        settings.location, load_embedder(settings.embedder), settings.chroma, _why_no_ledger(settings)
    )


def _check_agent(reference: str) -> Iterator[Finding]:
    for option in filter(all_given, ("--memory", "--embedder", "--chroma")):
        warn(f"{option} has no effect with --agent, which checks the agent alone.")
    agent = inspect_agent(reference)
    gaps = agent.gaps()
    for kind, when_none in _AGENT_CHECKS.items():
        found = [Finding(f"agent.{kind}", "failed", gap.message) for gap in gaps if gap.kind == kind]
        yield from found or [Finding(f"agent.{kind}", "ok", when_none)]
    tools = {tool.name: tool.hints for tool in agent.tools()}
    for memory in agent.memories():
        yield from (
            Finding("agent.policy", "warning", each) for each in policy_warnings(memory.policy, tools)
        )


def _why_no_ledger(settings: Settings) -> str | None:
    try:
        require_memory(settings.location)
        Database(settings.location).close()
    except (CommandError, StorageError) as error:
        return str(error)
    return None


@click.command("accept-clock", short_help="Set a tenant's time back, after a clock that ran ahead.")
@as_operator()
def accept_clock(settings: Settings) -> None:
    """Take this host's clock as the tenant's time again, once a clock that ran ahead has been corrected.

    Records, keys and approvals that expire between the two times become valid again.
    """
    with open_admin(settings) as admin:
        admin.accept_clock()
        [event] = admin.events(last=1)
    if settings.as_json:
        print_json({"tenant": settings.tenant, "time": event.time})
    else:
        Screen().say(
            ("OK", "bold green"), f": the time of the tenant {settings.tenant} is {in_utc(event.time)}."
        )


@click.command()
@using("--memory", "--tenant")
def stats(settings: Settings) -> None:
    """Count what a tenant holds. No text is shown."""
    with open_any_admin(settings) as admin:
        counts = admin.stats()
        if not counts.events:
            require_tenant(admin, settings)
    if settings.as_json:
        print_json(counts)
        return
    fields = {
        "Tenant": counts.tenant,
        "Records": _by_status(counts.records),
        "Spaces": f"{counts.spaces:,}",
        "People": f"{counts.people:,}",
        "Conversations": f"{counts.conversations:,}",
        "Reviews": _by_status(counts.reviews),
        "Events": f"{counts.events:,}",
        "Erasures": f"{counts.erasures:,}",
        "Ledger": f"{decimal(counts.ledger_bytes)}, for all tenants",
    }
    Screen().fields(fields, width=15)


def _by_status(counts: Mapping[str, int]) -> str:
    return ", ".join(f"{count:,} {status}" for status, count in counts.items()) or "0"


@click.command("rotate-key")
@click.option("--new-key-env", metavar="VARIABLE", help="The name of a variable that holds the new key.")
@click.option("--new-key-file", metavar="FILE", help="A file that holds the new key, as text.")
@click.option("--new-vault-key", metavar="NAME", help="A Transit key in Vault, which is to wrap the new key.")
@using("--memory", "--policy")
def rotate_key(
    settings: Settings, new_key_env: str | None, new_key_file: str | None, new_vault_key: str | None
) -> None:
    """Rewrap every live key under a new master key.

    With no option, a memory under Vault gets its new key from there. Otherwise a new master.key replaces the
    folder's, and the old one is kept in ~/.local/share/governed-memory-keys, for the backups made so far.
    If the command is interrupted, run it again.
    """
    if sum(each is not None for each in (new_key_env, new_key_file, new_vault_key)) > 1:
        raise click.UsageError("Give only one of --new-key-env, --new-key-file and --new-vault-key.")
    new_key = _new_key(new_key_env, new_key_file) if new_vault_key is None else VaultKey(new_vault_key)
    with _open_with_either_key(settings, new_key) as memory:
        rotation = memory.rotate_key(new_key)
    if settings.as_json:
        print_json(rotation)
    else:
        _show_rotation(Screen(), rotation, new_key or explicit_key(None))
    if not rotation.purged:
        warn(
            "Keys wrapped by the old master key remain in PostgreSQL's dead rows, WAL and replicas."
            if "://" in settings.location
            else "A reader kept keys wrapped by the old master key in the files. Run this again once it ends."
        )


def _new_key(variable: str | None, file: str | None) -> str | None:
    """Read the new key. No message repeats either option, in case the key itself was typed there."""
    if variable is not None:
        if variable not in os.environ:
            raise CommandError("--new-key-env takes the name of a variable, and that one is not set.")
        return os.environ[variable]
    if file is None:
        return None
    try:
        with Path(file).expanduser().open(encoding="utf-8-sig") as opened:
            text = opened.read(_LONGEST_KEY_FILE + 1)
    except OSError as error:
        raise CommandError(f"The file given as --new-key-file cannot be read: {error.strerror}.") from None
    except UnicodeDecodeError:
        raise CommandError("The file given as --new-key-file is not UTF-8 text. Save it as UTF-8.") from None
    if len(text) > _LONGEST_KEY_FILE or "\0" in text or "\n" in text.strip():
        raise CommandError("The file given as --new-key-file must hold only the key, as one line of UTF-8.")
    return text


def _open_with_either_key(settings: Settings, new_key: str | VaultKey | None) -> GovernedMemory:
    try:
        return open_memory(settings)
    except MasterKeyError as refusal:
        if new_key is None:
            raise
        # An interrupted run may have committed already.
        try:
            return open_memory(settings, key=new_key)
        except MasterKeyError:
            raise refusal from None


def _show_rotation(screen: Screen, rotation: Rotation, new_key: ExplicitKey | None) -> None:
    if not rotation.keys:
        screen.say("The memory is under that master key already, so nothing was rewrapped.")
        return
    screen.say(("OK", "bold green"), f": {counted(rotation.keys, 'key')} rewrapped under a new master key.")
    if isinstance(new_key, VaultKey):
        screen.say(f"Vault wraps it. Open this memory with {VAULT_KEY_VARIABLE}={new_key}, and no other key.")
    elif new_key is None:
        screen.say("It has replaced the folder's master.key. Keep a copy of that file somewhere safe.")
    else:
        screen.say("Give the new key to everything that opens this memory.")
    screen.say("Earlier backups open only with the old key. Destroy it once you no longer need them.")
    if rotation.old_key_file:
        screen.row(f"The old key is kept in {rotation.old_key_file}")


@click.command()
@click.option("--default-embedder", is_flag=True, help="Change to the default, which needs no torch.")
@using(
    "--memory",
    "--policy",
    "--embedder",
    "--chroma",
    helps={
        "--embedder": "The new embedder: a sentence-transformers model, MODULE:NAME or mem0:PROVIDER:MODEL."
    },
)
def reindex(settings: Settings, default_embedder: bool) -> None:
    """Embed every tenant's records anew, with --embedder.

    Searches and searchable writes are refused until it ends. If it is interrupted, run it again.
    """
    if default_embedder == (settings.embedder is not None):
        raise click.UsageError("Name the new embedder with either --embedder NAME or --default-embedder.")
    with (
        open_memory(replace(settings, embedder=None)) as memory,
        progress_callback("Embedding", "records") as progress,
    ):
        result = memory.reindex(load_embedder(settings.embedder), progress=progress)
    if settings.as_json:
        print_json(result)
        return
    screen = Screen()
    screen.say(
        ("OK", "bold green"),
        f": the embedder is {result.embedder}, of size {result.size}. ",
        f"This run embedded {counted(result.records, 'record')}.",
    )
    screen.say("Give it to everything that opens this memory, and restart what has it open.")
