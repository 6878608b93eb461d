"""`import`: its options, running it, and the summary that it prints."""

import json
import re
import sys
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import click

from governed_memory import GovernedMemory, Policy, Trust
from governed_memory.cli.embedders import leave_embedder_to_mem0
from governed_memory.cli.importing.files import Request, checked_files, is_prose
from governed_memory.cli.importing.rows import text_field_option
from governed_memory.cli.importing.stores import Importer, open_store
from governed_memory.cli.importing.text import encoding_option
from governed_memory.cli.options import (
    Settings,
    all_given,
    caller,
    keep_policy,
    open_or_start,
    operator,
    using,
    warn_of_unused_policy,
)
from governed_memory.cli.output import Screen, counted, one_line, print_json, progress_bar, styled
from governed_memory.importing import ImportResult, Problem, import_items

_HELPS = {
    "--user": "The owner of whatever has no field for one.",
    "--purpose": "What it may be used for. Repeatable. Default: any purpose.",
}
_PROSE = {"user", "audience", "namespace", "encoding"}
_ROWS = {*_PROSE, "text_field", "user_field", "date_format"}
# Of the options that only some kinds of input take, those of each store.
_STORES = {
    "mem0": {"collection"},
    "chroma": {"user", "audience", "collection", "user_field", "namespace"},
    "langgraph-store": {"user", "audience", "user_namespaces"},
    "langgraph-checkpoints": {"user", "user_field"},
}
_FLAGGED_SHOWN = 10
_HOW_TO_APPLY = "Store a policy with `governed-memory policy set FILE`, or pass --policy FILE each time."


@click.command("import", short_help="Store files, or copy a Mem0, Chroma or LangGraph store.")
@click.argument("paths", metavar="FILE...", nargs=-1, required=True)
@click.option("--source", metavar="NAME", required=True, help="Where the text is from, which sets its trust.")
@click.option(
    "--from",
    "kind",
    type=click.Choice(list(_STORES)),
    help="FILE is the path or URL of this kind of store.",
)
@click.option(
    "--audience", metavar="SPACE", help="Who reads it: user (the default), team:NAME, agent:NAME or tenant."
)
@click.option("--dry-run", is_flag=True, help="Check every item, and open no memory.")
@click.option("--restore", is_flag=True, help="Also bring back what was imported before and deleted since.")
@text_field_option
@click.option("--user-field", metavar="NAME", help="The field that names an item's owner. In files: user.")
@click.option(
    "--user-namespace",
    "user_namespaces",
    metavar="PATTERN",
    multiple=True,
    help="Where a LangGraph namespace names its owner, as in 'memories.{user}'. Repeatable.",
)
@click.option(
    "--namespace", metavar="NAME", multiple=True, help="A segment of the namespace to store in. Repeatable."
)
@click.option("--collection", metavar="NAME", help="The collection to copy, if the store has several.")
@encoding_option
@click.option(
    "--date-format", metavar="FORMAT", help="The form of created_at, as in %d/%m/%Y. Default: ISO 8601."
)
@using(
    "--memory",
    "--policy",
    "--embedder",
    "--chroma",
    "--tenant",
    *_HELPS,
    helps=_HELPS,
    several=("--purpose",),
)
def import_files(
    settings: Settings,
    /,
    paths: tuple[str, ...],
    source: str,
    kind: str | None,
    dry_run: bool,
    restore: bool,
    **particular: Any,
) -> None:
    """Store text and Markdown (a paragraph to a record) or CSV, JSON and JSON Lines (a row to a record).

    With --from, copy another store, keeping its ids, owners, dates and expiry. A bad item is reported and the
    others go in. A rerun adds no duplicates, and finishes an import that was interrupted.
    """
    if not source.strip():
        raise click.BadParameter("It is blank.", param_hint="--source")
    if kind and len(paths) > 1:
        raise click.UsageError("--from takes one store at a time.")
    purposes = () if "*" in all_given("--purpose") else all_given("--purpose")
    if kind == "langgraph-checkpoints" and len(purposes) > 1:
        raise click.UsageError("A thread serves one purpose, so give --purpose once.")
    _check(kind, paths, particular := {**particular, "user": settings.user})
    particular["audience"] = particular["audience"] or "user"
    request = Request(source=source, purposes=purposes, dry_run=dry_run, restore=restore, **particular)
    run(settings, request, kind, paths)


def _check(kind: str | None, paths: tuple[str, ...], given: dict[str, Any]) -> None:
    """Refuse options that do not fit the input or each other."""
    prose = [is_prose(path) and not path.is_dir() for path in map(Path, paths) if not kind]
    if kind:
        taken, what = _STORES[kind], f"--from {kind}"
    else:
        taken, what = (_PROSE, "text or Markdown files") if all(prose) else (_ROWS, "files")
    for name, value in given.items():
        option = "--" + name.replace("_", "-").removesuffix("s")
        values = value if isinstance(value, tuple) else () if value is None else (value,)
        if values and name not in taken:
            raise click.UsageError(f"{option} does not apply to {what}.")
        if not all(each.strip() for each in values):
            raise click.BadParameter("It is blank.", param_hint=option)
    if not re.fullmatch(r"user|tenant|(team|agent):\S.*", given["audience"] or "user"):
        raise click.BadParameter("Use user, team:NAME, agent:NAME or tenant.", param_hint="--audience")
    if any(prose) and not given["user"] and given["audience"] in (None, "user"):
        raise click.UsageError("Text and Markdown name no owner. Pass --user NAME, or a shared --audience.")
    for name, option in (("user_field", "--user-field"), ("user_namespaces", "--user-namespace")):
        if given[name] and given["user"] and not any(prose):
            raise click.UsageError(f"Give {option} or --user, not both: what has no owner goes to nobody.")


@dataclass(frozen=True)
class Notice:
    message: str
    policy_line: str | None = None


@dataclass(frozen=True, kw_only=True)
class Summary:
    """Each item is stored, repeated, held, expired, erased or refused. A dry run cannot know the trust."""

    dry_run: bool
    files: int
    paragraphs: int
    total: int
    stored: int
    repeated: int
    held: int
    expired: int
    erased: int
    refused: int
    flagged: int
    removed: int
    source: str
    trust: Trust | None
    audience: str
    purposes: list[str]
    flagged_records: list[dict[str, str | None]]
    problems: list[Problem]
    notices: list[Notice]


def summarise(
    result: ImportResult, policy: Policy | None, request: Request, *, files: int, paragraphs: int
) -> Summary:
    purposes = sorted(request.purposes) or ["*"]
    notices = [
        Notice(f"{counted(count, 'record')} must be reviewed first: {cause}")
        for cause, count in result.holds.items()
    ]
    if result.lookalike_owner:
        notices.append(
            Notice(
                f"The owner of {result.lookalike_owner} differs from an earlier one only in case, spacing or "
                "punctuation, as may others. Names are exact, so these count as different users."
            )
        )
    if policy:
        notices[:0] = [
            *_trust_notices(request.source, policy),
            *_purpose_notices(request.source, purposes, policy),
        ]
    return Summary(
        dry_run=policy is None,
        files=files,
        paragraphs=paragraphs,
        total=result.total,
        stored=result.stored,
        repeated=result.repeated,
        held=result.held,
        expired=result.expired,
        erased=result.erased,
        refused=result.refused,
        flagged=result.flagged,
        removed=result.removed,
        source=request.source,
        trust=policy.trust_in_origin(request.source) if policy else None,
        audience=request.audience,
        purposes=purposes,
        flagged_records=[{"id": id, "ref": ref} for id, ref in result.flagged_records],
        problems=result.problems,
        notices=notices,
    )


def show_summary(summary: Summary) -> None:
    screen = Screen()
    noun = "paragraph" if 0 < summary.paragraphs == summary.total else "item"
    found = counted(summary.total, noun) + f" in {counted(summary.files, 'file')}" * bool(summary.files)
    expired = f", {summary.expired:,} expired" * bool(summary.expired)
    erased = f", {summary.erased:,} of erased people left out" * bool(summary.erased)
    refused = (f", {summary.refused:,} refused" * bool(summary.refused), "red")
    if summary.trust is None:
        repeated = f", {summary.repeated:,} repeated" * bool(summary.repeated)
        screen.say(f"{found}: ", (f"{summary.stored:,} ready", "bold"), repeated, expired, refused, ".")
        screen.say("This was a dry run. The memory was not opened, so it may have some of them already.")
        _show_notices(screen, summary.notices)
        return
    screen.say(
        f"{found}: ",
        (f"{summary.stored:,} stored", "bold"),
        f", {summary.repeated:,} repeated, {summary.held:,} held, {summary.flagged:,} flagged{expired}",
        erased,
        refused,
        ".",
    )
    if summary.removed:
        screen.say(f"Deleted {counted(summary.removed, 'record')} whose text is no longer in its file.")
    purposes = "any" if summary.purposes == ["*"] else ", ".join(summary.purposes)
    screen.say(
        f"Source: {summary.source} (",
        styled(summary.trust),
        f"). Audience: {summary.audience}. Purposes: {purposes}.",
    )
    if summary.flagged:
        screen.blank()
        screen.say(("The injection scanner flagged these, which makes them untrusted:", "yellow"))
        for record in summary.flagged_records[:_FLAGGED_SHOWN]:
            screen.row(f"  {record['id']}  {record['ref'] or ''}")
        if summary.flagged > _FLAGGED_SHOWN:
            screen.say(f"and {summary.flagged - _FLAGGED_SHOWN:,} more, which --json lists.", indent=2)
        screen.say("Read them with `search --include-untrusted`.")
    _show_notices(screen, summary.notices)


def _show_notices(screen: Screen, notices: list[Notice]) -> None:
    for notice in notices:
        screen.blank()
        screen.say((notice.message, "yellow"))
        for line in (notice.policy_line or "").splitlines():
            screen.row("    ", (line, "bold"))
    if any(notice.policy_line for notice in notices):
        screen.blank()
        screen.say(_HOW_TO_APPLY, " There is no need to import again.")


def _trust_notices(source: str, policy: Policy) -> Iterator[Notice]:
    trust, name = policy.trust_in_origin(source), _toml(source)
    if trust is Trust.TRUSTED:
        return
    if policy.monitor:
        effect = "which monitor mode only records. Once enforced, that limits these records"
    elif trust is Trust.UNTRUSTED:
        effect = "so these records are never recalled"
    else:
        effect = "so these records are recalled, but cannot back a privileged action"
    lesser = ' (or as "unverified", to answer from it and never act on it)' * (trust is Trust.UNTRUSTED)
    yield Notice(
        f"The source {name} is {trust}, {effect}. To change that, list it in the policy as trusted{lesser}:",
        f"[sources]\ntrusted = {_toml([*policy.sources.trusted, source])}",
    )


def _purpose_notices(source: str, purposes: list[str], policy: Policy) -> Iterator[Notice]:
    label = policy.taint_from(source).label
    for purpose, rule in policy.purposes.items():
        if purpose in purposes and rule.sources is not None and policy.origins_outside(label, rule.sources):
            yield Notice(
                f"The purpose {_toml(purpose)} may not use text from this source. To change that:",
                f"[purposes.{_toml(purpose)}]\nsources = {_toml([*rule.sources, source])}",
            )


def _toml(value: str | list[str]) -> str:
    return json.dumps(value, ensure_ascii=False)


def run(settings: Settings, request: Request, kind: str | None, locations: Sequence[str]) -> None:
    """Check the input, import it and print the summary. A mistake in the input creates no memory."""
    principal, dry_run = caller(settings, default_user="import"), request.dry_run
    # A lone purpose is the writer's own, which is the only kind that a thread has.
    purposes = request.purposes if len(request.purposes) > 1 else ()
    with ExitStack() as cleanup:
        importer: Importer
        if kind:
            files, importer = [], open_store(kind, locations[0], request, cleanup)
        else:
            files = checked_files(map(Path, locations), request, cleanup)
            importer = partial(
                import_items, (item for file in files for item in file.incoming()), caller=principal
            )
        # Even a read adds to a memory's audit chain, so a dry run is given one that is thrown away.
        memory = cleanup.enter_context(open_or_start(Settings(":memory:") if dry_run else settings))
        policy = None if dry_run else _policy_in_force(memory, settings)
        if kind == "mem0":
            leave_embedder_to_mem0(memory, settings.tenant)
        total = sum(file.count for file in files)
        paragraphs = sum(file.count for file in files if is_prose(file.path))
        unit = "paragraphs" if 0 < paragraphs == total else "items"
        # A store's size is not known ahead, and with no total the bar counts up.
        with progress_bar("Checking" if dry_run else "Importing", total or None, unit) as advance:
            result = importer(
                memory,
                source=request.source,
                tenant=settings.tenant,
                purpose=next(iter(request.purposes), None),
                purposes=purposes,
                dry_run=dry_run,
                restore=request.restore,
                on_progress=advance,
                on_problem=_report,
            )
    summary = summarise(result, policy, request, files=len(files), paragraphs=paragraphs)
    (print_json if settings.as_json else show_summary)(summary)
    if result.refused:
        click.get_current_context().exit(1)
    if not dry_run:
        keep_policy(settings)


def _policy_in_force(memory: GovernedMemory, settings: Settings) -> Policy:
    warn_of_unused_policy(memory, settings)
    return memory.admin(operator(settings)).policy()


def _report(problem: Problem) -> None:
    # Through sys.stderr as it is now, which the progress bar takes over so as to stay below these lines.
    print(one_line(f"Refused {problem.where}: {problem.reason}"), file=sys.stderr, flush=True)
