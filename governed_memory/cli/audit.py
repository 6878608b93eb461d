"""`audit`: read and check a tenant's chain."""

import re
from collections.abc import Sequence
from datetime import UTC
from pathlib import Path

import click

from governed_memory import as_json, verify_audit, verify_statement
from governed_memory.cli.options import (
    Settings,
    all_given,
    open_admin,
    open_any_admin,
    require_tenant,
    shared_options,
    using,
)
from governed_memory.cli.output import STYLES, CommandError, Screen, counted, print_json, progress_callback
from governed_memory.engine.audit_files import load_statement
from governed_memory.types import Event, Verification

_COLUMNS = ("#", "Time (UTC)", "Operation", "Verdict", "Rule", "Actor", "Records", "Withheld")
_SHORT_PSEUDONYM = 8
_KEY_HELP = "The key in hex, or a file that holds it. Take it from a source you trust."
_LONGEST_KEY_FILE = 1_000


@click.group()
@shared_options
def audit() -> None:
    """List, verify or export the tenant's audit chain."""


@audit.command("list")
@click.option("--last", metavar="N", type=click.IntRange(min=1), help="Only the newest N events.")
@click.option("--after", metavar="N", type=click.IntRange(min=0), default=0, help="Only those after event N.")
@using("--memory", "--tenant")
def list_events(settings: Settings, last: int | None, after: int) -> None:
    """List events, oldest first. People appear as pseudonyms."""
    with open_any_admin(settings) as admin:
        events = admin.events(after=after, last=last)
        if not events:
            require_tenant(admin, settings)
    if settings.as_json:
        print_json({"tenant": settings.tenant, "events": events})
    elif events:
        show_events(Screen(), events)
    else:
        Screen().say(f"The tenant {settings.tenant} has no events after {after}.")


@audit.command(short_help="Check the live chain, or an exported one.")
@click.argument("file", required=False)
@click.option("--public-key", metavar="KEY", help=f"For FILE. {_KEY_HELP}")
@click.option("--head", metavar="FILE", help="A head kept elsewhere, which the chain must pass through.")
@using("--memory", "--tenant")
def verify(settings: Settings, file: str | None, public_key: str | None, head: str | None) -> None:
    """Check every hash and signature. Exits 1 if the chain is broken.

    With FILE, from `audit export`, it needs only --public-key: no memory and no secret.
    """
    if (file is None) != (public_key is None):
        raise click.UsageError("FILE and --public-key go together. `audit public-key` prints the key.")
    with progress_callback("Verifying", "events") as progress:
        if file is not None and public_key is not None:
            result = verify_audit(file, _key(public_key), head=head, progress=progress)
        else:
            with open_any_admin(settings) as admin:
                result = admin.verify(head=head, progress=progress)
                if result.ok:
                    require_tenant(admin, settings)
    _require_same_tenant(settings, result.tenant)
    tenant = result.tenant or settings.tenant
    if settings.as_json:
        print_json({**as_json(result), "tenant": tenant})
    else:
        show_verification(Screen(), tenant, result)
        if result.ok and head is not None:
            Screen().say("It passes through the kept head.")
        elif result.ok and file is not None:
            Screen().say("Without --head, a chain that was rolled back before its export would pass too.")
    if not result.ok:
        click.get_current_context().exit(1)


@audit.command(short_help="Accept the rows as they now are.")
@click.confirmation_option(
    "--yes", prompt="Rows that `audit verify` lists will be trusted from now on. Go on?"
)
@using("--memory", "--tenant")
def reseal(settings: Settings) -> None:
    """Accept the tenant's rows as they now are, after you have dealt with what `verify` lists."""
    with open_admin(settings) as admin:
        admin.reseal()
    if settings.as_json:
        print_json({"tenant": settings.tenant, "resealed": True})
    else:
        Screen().say(f"Resealed the rows of the tenant {settings.tenant}. The chain records that.")


@audit.command("verify-statement", short_help="Check an attestation, a receipt or a head.")
@click.argument("file")
@click.option("--public-key", metavar="KEY", required=True, help=_KEY_HELP)
@using("--tenant", helps={"--tenant": "The tenant that it must be for. Default: any."})
def check_statement(settings: Settings, file: str, public_key: str) -> None:
    """Check that the key signed the JSON document in FILE. Exits 1 if not. It needs no memory."""
    statement = load_statement(file)
    ok = verify_statement(statement, _key(public_key))
    kind, tenant = (statement["kind"], statement.get("tenant")) if ok else (None, None)
    _require_same_tenant(settings, tenant)
    if settings.as_json:
        print_json({"ok": ok, "kind": kind, "tenant": tenant})
    elif ok:
        Screen().say(("OK", "bold green"), f": this key signed the {kind}, for the tenant {tenant}.")
    else:
        Screen().say(("NOT SIGNED", "bold red"), " by this key: it was edited, or the key is wrong.")
    if not ok:
        click.get_current_context().exit(1)


@audit.command(short_help="Write the chain to a file that anyone can verify.")
@click.argument("file")
@click.option("--overwrite", is_flag=True, help="Replace FILE if it exists.")
@using("--memory", "--tenant")
def export(settings: Settings, file: str, overwrite: bool) -> None:
    """Write the chain to FILE as JSON Lines. It holds pseudonyms, and nobody's text."""
    with open_admin(settings) as admin, progress_callback("Exporting", "events") as progress:
        end = admin.export_audit(file, overwrite=overwrite, progress=progress)
    if settings.as_json:
        print_json({"tenant": settings.tenant, "file": file, "head": end})
    else:
        Screen().say(f"{file} holds the chain of the tenant {settings.tenant}, up to event {end['seq']}.")


@audit.command("head", short_help="Print a signed head, to keep elsewhere.")
@using("--memory", "--tenant")
def print_head(settings: Settings) -> None:
    """Print the chain's newest place as signed JSON. Keep it elsewhere, for `verify --head`."""
    with open_admin(settings) as admin:
        print_json(admin.head())


@audit.command("public-key", short_help="Print the key that checks this memory's signatures.")
@using("--memory")
def print_public_key(settings: Settings) -> None:
    """Print the Ed25519 public key, in hex. It is no secret."""
    with open_any_admin(settings) as admin:
        key = admin.public_key()
    if settings.as_json:
        print_json({"public_key": key})
    else:
        click.echo(key)


def show_events(screen: Screen, events: Sequence[Event]) -> None:
    rows = [_COLUMNS, *map(_cells, events)]
    widths = [max(map(len, column)) + 1 for column in zip(*rows, strict=True)]
    widths[-1] = 0
    for row in rows:
        styles = ["bold" if row is _COLUMNS else STYLES.get(cell, "") for cell in row]
        screen.row(*zip(map(str.ljust, row, widths), styles, strict=True))


def show_verification(screen: Screen, tenant: str, result: Verification) -> None:
    if not result.ok and result.first_bad is None:
        screen.say(("BROKEN", "bold red"), f": {result.problem}")
        for place in result.rows:
            screen.row(f"  {place}")
    elif not result.ok:
        screen.say((f"BROKEN at event {result.first_bad}", "bold red"), f" of the tenant {tenant}.")
        screen.say(f"{result.problem} {counted(result.events, 'event')} before it passed.")
    else:
        events = counted(result.events, "event")
        screen.say(("OK", "bold green"), f": the chain of the tenant {tenant} is intact ({events} verified).")
        if result.trimmed:
            screen.say(
                f"It begins at a signed anchor: {counted(result.trimmed, 'older event')} had been trimmed."
            )


def _key(given: str) -> str:
    if re.fullmatch(r"[0-9a-fA-F]{64}", given.strip()):
        return given
    try:
        with Path(given).open(encoding="utf-8-sig") as file:
            return file.read(_LONGEST_KEY_FILE)
    except UnicodeDecodeError:
        raise CommandError(
            "The file of --public-key is not UTF-8; Windows PowerShell's > writes UTF-16. "
            "Save it as UTF-8, or give its digits: --public-key (Get-Content FILE)."
        ) from None
    except OSError as error:
        raise CommandError(
            f"--public-key is neither 64 hexadecimal digits nor a file that can be read: {error.strerror}."
        ) from None


def _require_same_tenant(settings: Settings, found: str | None) -> None:
    """Refuse a file of another tenant than the one named, since one key signs for them all."""
    is_named = bool(all_given("--tenant")) or settings.tenant != Settings.tenant
    if is_named and found not in (None, settings.tenant):
        raise CommandError(f"The file is of the tenant {found}, not {settings.tenant}.")


def _cells(event: Event) -> tuple[str, ...]:
    return (
        str(event.seq),
        f"{event.time.astimezone(UTC):%Y-%m-%d %H:%M:%S}",
        str(event.operation),
        event.verdict.value,
        str(event.rule),
        str(event.actor)[:_SHORT_PSEUDONYM],
        str(len(event.records)),
        str(sum(event.body.get("withheld", {}).values())),
    )
