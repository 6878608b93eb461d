"""Runs the stories, then shows what really happened in them."""

from importlib.util import find_spec
from tempfile import TemporaryDirectory

import click

from governed_memory.cli.documents import print_json
from governed_memory.cli.failures import CommandError
from governed_memory.cli.options import Settings, with_settings
from governed_memory.cli.terminal import Screen

_FRAMEWORKS = ("langchain_core", "langchain", "langgraph")
_PREFIX = "governed-memory-demo-"


@click.command(short_help="Watch a poisoned e-mail fail to pay a refund.")
@with_settings
def demo(settings: Settings) -> None:
    """Watch a poisoned e-mail fail to pay a refund, then a chain answer from trusted memory only.

    It needs no API key, and runs in a temporary folder with people and a policy of its own, so of the
    options only --json and --embedder apply. The first run downloads the embedding model.
    """
    if not all(map(find_spec, _FRAMEWORKS)):
        raise CommandError(
            'The demo needs LangChain and LangGraph. Install them: pip install "governed-memory[langgraph]"'
        )
    from governed_memory.cli.demo import recall, refund

    with TemporaryDirectory(prefix=_PREFIX) as folder:
        refund_story = refund.run(folder, settings.embedder)
    with TemporaryDirectory(prefix=_PREFIX) as folder:
        recall_story = recall.run(folder, settings.embedder)
    if settings.as_json:
        print_json({"refund": refund_story, "recall": recall_story})
    else:
        screen = Screen()
        refund.show(screen, refund_story)
        screen.blank()
        screen.blank()
        recall.show(screen, recall_story)
    if not recall_story.verification.ok:
        click.get_current_context().exit(1)
