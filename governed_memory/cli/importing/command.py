"""`import`: its options, and which of them go together."""

import io
import re
from typing import Any

import click

from governed_memory.cli.importing.request import Request
from governed_memory.cli.options import Settings, with_settings

# The options that only some kinds of input take. None stands for files.
_TAKEN = {
    None: {"user", "audience", "text_field", "user_field", "namespace", "encoding", "date_format"},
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
    type=click.Choice([kind for kind in _TAKEN if kind]),
    help="FILE is the path or URL of this kind of store.",
)
@click.option(
    "--audience", metavar="SPACE", help="Who reads it: user (the default), team:NAME, agent:NAME or tenant."
)
@click.option(
    "--purposes",
    metavar="A,B",
    multiple=True,
    help="What it may be used for. Default: --purpose, else '*' (any).",
)
@click.option("--dry-run", is_flag=True, help="Check every item, and open no memory.")
@click.option("--restore", is_flag=True, help="Also bring back what was imported before and deleted since.")
@click.option(
    "--text-field", metavar="NAME", help="The field with a row's text. Default: text, else content."
)
@click.option("--user-field", metavar="NAME", help="The field that names an item's owner. In files: user.")
@click.option(
    "--user-namespace",
    "user_namespaces",
    metavar="PATTERN",
    multiple=True,
    help="Where a LangGraph namespace names its owner, as in 'memories.{user}'. Repeatable.",
)
@click.option(
    "--namespace", metavar="NAME", multiple=True, help="The namespace to store in, a label at a time."
)
@click.option("--collection", metavar="NAME", help="The collection to copy, if the store has several.")
@click.option("--encoding", metavar="NAME", help="The files' encoding. Default: UTF-8.")
@click.option(
    "--date-format", metavar="FORMAT", help="The form of created_at, as in %d/%m/%Y. Default: ISO 8601."
)
@with_settings
def import_files(
    settings: Settings,
    /,
    paths: tuple[str, ...],
    source: str,
    kind: str | None,
    purposes: tuple[str, ...],
    dry_run: bool,
    restore: bool,
    **particular: Any,
) -> None:
    """Store text and Markdown (a paragraph to a record) or CSV, JSON and JSON Lines (a row to a record).

    With --from, copy another store, keeping its ids, owners, dates and expiry. A bad item is reported and the
    others go in. A rerun adds no duplicates, and finishes an import that was interrupted.
    """
    named = tuple(name.strip() for listed in purposes for name in listed.split(","))
    if not source.strip() or "" in named:
        raise click.UsageError("--source and --purposes take names, and one of them is blank.")
    if kind and len(paths) > 1:
        raise click.UsageError("--from takes one store at a time.")
    _check(kind, particular := {**particular, "user": settings.user})
    particular["audience"] = particular["audience"] or "user"
    request = Request(source=source, purposes=named or (settings.purpose or "*",), **particular)

    from governed_memory.cli.importing.running import run

    run(settings, request, kind, paths, purposes=named, dry_run=dry_run, restore=restore)


def _check(kind: str | None, given: dict[str, Any]) -> None:
    for name, value in given.items():
        option = "--" + name.replace("_", "-").removesuffix("s")
        values = value if isinstance(value, tuple) else () if value is None else (value,)
        if values and name not in _TAKEN[kind]:
            raise click.UsageError(f"{option} does not apply to {f'--from {kind}' if kind else 'files'}.")
        if not all(each.strip() for each in values):
            raise click.BadParameter("it is blank.", param_hint=option)
    if not re.fullmatch(r"user|tenant|(team|agent):.+", given["audience"] or "user"):
        raise click.BadParameter("use user, team:NAME, agent:NAME or tenant.", param_hint="--audience")
    try:
        io.TextIOWrapper(io.BytesIO(), given["encoding"] or "utf-8")
    except LookupError:
        raise click.BadParameter("use a name such as cp1252 or utf-16.", param_hint="--encoding") from None
