"""`import`: its options, and which of them go together."""

import re
from pathlib import Path
from typing import Any

import click

from governed_memory.cli.importing.files import is_prose
from governed_memory.cli.importing.request import Request
from governed_memory.cli.importing.running import run
from governed_memory.cli.options import Settings, all_given, using
from governed_memory.cli.reading.fields import text_field_option
from governed_memory.cli.reading.lines import encoding_option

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
