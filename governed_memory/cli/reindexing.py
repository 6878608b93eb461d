"""`reindex`: change the embedder."""

from dataclasses import replace

import click

from governed_memory.cli.documents import print_json
from governed_memory.cli.opening import open_memory
from governed_memory.cli.options import Settings, using
from governed_memory.cli.terminal import Screen, counted, progress_callback


@click.command()
@click.option("--default-embedder", is_flag=True, help="Change to the default, which needs no torch.")
@using(
    "--memory",
    "--policy",
    "--embedder",
    "--chroma",
    helps={"--embedder": "The new sentence-transformers model."},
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
        result = memory.reindex(settings.embedder, progress=progress)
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
