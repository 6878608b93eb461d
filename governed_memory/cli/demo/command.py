"""Runs the stories, then shows what really happened in them."""

from importlib.util import find_spec
from tempfile import TemporaryDirectory

import click

from governed_memory.cli.documents import print_json
from governed_memory.cli.failures import CommandError
from governed_memory.cli.options import Settings, with_settings
from governed_memory.cli.terminal import Screen


@click.command(short_help="Watch a LangChain chain answer from trusted memory only.")
@with_settings
def demo(settings: Settings) -> None:
    """Watch a LangChain chain answer from trusted memory, while three other records stay out.

    It needs no API key, and runs in a temporary folder with people and a policy of its own, so of the
    options only --json and --embedder apply. The first run downloads the embedding model.
    """
    if find_spec("langchain_core") is None:
        raise CommandError('The demo needs LangChain. Install it: pip install "governed-memory[langchain]"')
    from governed_memory.cli.demo import recall

    with TemporaryDirectory(prefix="governed-memory-demo-") as folder:
        story = recall.run(folder, settings.embedder)
    if settings.as_json:
        print_json({"recall": story})
    else:
        recall.show(Screen(), story)
    if not story.verification.ok:
        click.get_current_context().exit(1)
