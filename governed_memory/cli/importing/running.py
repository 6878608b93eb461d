"""Carrying out `import`. What is to be read is checked first, so that a mistake creates no memory."""

import sys
from collections.abc import Sequence
from contextlib import ExitStack
from functools import partial
from pathlib import Path

import click

from governed_memory import GovernedMemory, Policy
from governed_memory.cli.documents import print_json
from governed_memory.cli.importing.files import checked_files, is_prose
from governed_memory.cli.importing.request import Request
from governed_memory.cli.importing.stores import Importer, open_store
from governed_memory.cli.importing.summary import show_summary, summarise
from governed_memory.cli.opening import caller, open_or_start, operator, warn_of_unused_policy
from governed_memory.cli.options import Settings
from governed_memory.cli.terminal import one_line, progress_bar
from governed_memory.importing import Problem, import_items


def run(settings: Settings, request: Request, kind: str | None, locations: Sequence[str]) -> None:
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


def _policy_in_force(memory: GovernedMemory, settings: Settings) -> Policy:
    warn_of_unused_policy(memory, settings)
    return memory.admin(operator(settings)).policy()


def _report(problem: Problem) -> None:
    # Through sys.stderr as it is now, which the progress bar takes over so as to stay below these lines.
    print(one_line(f"Refused {problem.where}: {problem.reason}"), file=sys.stderr, flush=True)
