"""Carrying out `import`. What is to be read is checked first, so that a mistake creates no memory."""

import sys
from collections.abc import Sequence
from contextlib import ExitStack
from functools import partial
from pathlib import Path

import click

import governed_memory as gm
from governed_memory.cli.documents import print_json
from governed_memory.cli.importing.files import File, checked_files, is_prose
from governed_memory.cli.importing.request import Request
from governed_memory.cli.importing.stores import Importer, open_store
from governed_memory.cli.importing.summary import show_summary, summarise
from governed_memory.cli.opening import caller, open_memory, policy_in_force
from governed_memory.cli.options import Settings
from governed_memory.cli.terminal import one_line, progress_bar
from governed_memory.importing import Problem, import_items


def run(
    settings: Settings,
    request: Request,
    kind: str | None,
    locations: Sequence[str],
    *,
    purposes: Sequence[str],
    dry_run: bool,
    restore: bool,
) -> None:
    operator = caller(settings, default_user="import")
    if kind == "langgraph-checkpoints" and purposes:
        raise click.UsageError("A thread serves one purpose. Name it with --purpose.")
    with ExitStack() as cleanup:
        importer: Importer
        if kind:
            files, importer = [], open_store(kind, locations[0], request, cleanup)
        else:
            files = _files(settings, request, [*map(Path, locations)], cleanup)
            importer = partial(
                import_items, (item for file in files for item in file.items()), caller=operator
            )
        # Even a read adds to a memory's audit chain, so a dry run is given one that is thrown away.
        memory = gm.GovernedMemory(":memory:") if dry_run else open_memory(settings, create=True)
        cleanup.enter_context(memory)
        policy = None if dry_run else policy_in_force(memory, settings)
        total = sum(file.count for file in files)
        paragraphs = sum(file.count for file in files if is_prose(file.path))
        unit = "paragraphs" if 0 < paragraphs == total else "items"
        # A store's size is not known ahead, and with no total the bar counts up.
        with progress_bar("Checking" if dry_run else "Importing", total or None, unit) as advance:
            result = importer(
                memory,
                source=request.source,
                tenant=settings.tenant,
                purpose=settings.purpose,
                purposes=purposes,
                dry_run=dry_run,
                restore=restore,
                on_progress=advance,
                on_problem=_report,
            )
    summary = summarise(result, policy, request, files=len(files), paragraphs=paragraphs)
    (print_json if settings.as_json else show_summary)(summary)
    if result.refused:
        click.get_current_context().exit(1)


def _files(settings: Settings, request: Request, paths: list[Path], cleanup: ExitStack) -> list[File]:
    if request.audience == "user" and any(is_prose(path) and not path.is_dir() for path in paths):
        # Prose has no field for its owner.
        caller(settings)
    return checked_files(paths, request, cleanup)


def _report(problem: Problem) -> None:
    # Through sys.stderr as it is now, which the progress bar takes over so as to stay below these lines.
    print(one_line(f"Refused {problem.where}: {problem.reason}"), file=sys.stderr)
