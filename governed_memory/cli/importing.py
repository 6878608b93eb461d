"""`import`: text and Markdown files, a paragraph to a record."""

from __future__ import annotations

import re
from dataclasses import replace
from pathlib import Path

import click

import governed_memory as gm
from governed_memory.cli.documents import print_json
from governed_memory.cli.files import read_all
from governed_memory.cli.import_summary import show_summary, summarise
from governed_memory.cli.opening import caller, open_memory, policy_in_force
from governed_memory.cli.options import Settings, with_settings
from governed_memory.cli.terminal import progress_bar

_BATCH = 64


@click.command("import", short_help="Store text and Markdown files, a paragraph to a record.")
@click.argument("paths", metavar="FILE...", nargs=-1, required=True, type=Path)
@click.option("--source", metavar="NAME", required=True, help="Where the text is from, which sets its trust.")
@click.option(
    "--audience",
    metavar="SPACE",
    default="user",
    help="Who reads it: user (the default), team:NAME, agent:NAME or tenant.",
)
@click.option(
    "--purposes",
    metavar="A,B",
    multiple=True,
    help="What it may be used for. Default: --purpose, else '*' (any).",
)
@with_settings
def import_files(
    settings: Settings, paths: tuple[Path, ...], source: str, audience: str, purposes: tuple[str, ...]
) -> None:
    """Store UTF-8 text and Markdown files, a paragraph to a record.

    All files are checked before anything is stored, and a rerun adds no duplicates.
    """
    principal = _importer(settings, audience)
    named = [name.strip() for listed in purposes for name in listed.split(",")]
    if not source.strip() or "" in named:
        raise click.UsageError("--source and --purposes take names, and one of them is blank.")
    files = read_all(paths)
    items = [{"text": text, "ref": path.as_posix()} for path, texts in files.items() for text in texts]
    with open_memory(settings, create=True) as memory:
        policy = policy_in_force(memory, settings)
        job = memory.conversation(principal)
        records: list[gm.Record] = []
        with progress_bar("Importing", len(items), "paragraphs") as advance:
            for start in range(0, len(items), _BATCH):
                batch = items[start : start + _BATCH]
                # A file's text passed through no model, so it takes nothing from the job's other writes.
                records += job.write_many(
                    batch, source=source, audience=audience, purposes=named or None, independent=True
                )
                advance(len(batch))
    summary = summarise(records, policy, files=len(files))
    if settings.as_json:
        print_json(summary)
    else:
        show_summary(summary)


def _importer(settings: Settings, audience: str) -> gm.Principal:
    """The operator holds the key, and so may fill any shared space."""
    if audience == "user":
        return caller(settings)
    job = caller(settings, default_user="import")
    if audience == "tenant":
        return replace(job, roles=(*job.roles, "publisher"))
    if shared := re.fullmatch(r"(team|agent):(.+)", audience):
        kind, name = shared.groups()
        return replace(job, teams=(*job.teams, name)) if kind == "team" else replace(job, agent=name)
    raise click.BadParameter("use user, team:NAME, agent:NAME or tenant.", param_hint="--audience")
