"""`reindex`: change the embedder."""

from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import replace

import click

from governed_memory.cli.documents import print_json
from governed_memory.cli.opening import open_memory
from governed_memory.cli.options import Settings, with_settings
from governed_memory.cli.terminal import Screen, counted, progress_bar


@click.command()
@click.option("--default-embedder", is_flag=True, help="Change to the default, which needs no torch.")
@with_settings
def reindex(settings: Settings, default_embedder: bool) -> None:
    """Embed every tenant's records anew, with --embedder.

    Searches and searchable writes are refused until it ends. If it is interrupted, run it again.
    """
    if default_embedder == (settings.embedder is not None):
        raise click.UsageError("Name the new embedder with either --embedder NAME or --default-embedder.")
    with open_memory(replace(settings, embedder=None)) as memory, ExitStack() as stack:
        advance: Callable[[int], None] | None = None
        shown = 0

        def show(done: int, total: int) -> None:
            nonlocal advance, shown
            advance = advance or stack.enter_context(progress_bar("Embedding", total, "records"))
            advance(done - shown)
            shown = done

        result = memory.reindex(settings.embedder, progress=show)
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
