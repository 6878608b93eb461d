"""Runs the stories, then shows what really happened in them."""

from importlib.util import find_spec
from tempfile import TemporaryDirectory
from urllib.parse import urlsplit

import click

from governed_memory.cli.demo.otlp import tracer_provider
from governed_memory.cli.options import Settings, using
from governed_memory.cli.output import CommandError, Screen, print_json
from governed_memory.cli.telemetry import metrics_option
from governed_memory.extras import needs_extra

_FRAMEWORKS = ("langchain_core", "langchain", "langgraph")
_PORT = 8000
_PREFIX = "governed-memory-demo-"
_PATH = "/v1/traces"


def _traces_url(_context: click.Context, _option: click.Parameter, given: str | None) -> str | None:
    if given is None:
        return None
    try:
        url = urlsplit(given.strip())
        is_usable = url.scheme in ("http", "https") and url.hostname and url.port != 0
    except ValueError:
        is_usable = False
    if not is_usable:
        raise click.BadParameter("It must be an OTLP/HTTP address, such as http://127.0.0.1:4318.")
    return url._replace(path=url.path.rstrip("/").removesuffix(_PATH) + _PATH).geturl()


@click.command(short_help="Watch a poisoned e-mail fail to pay a refund.")
@click.option(
    "--otlp",
    metavar="URL",
    callback=_traces_url,
    help="Send its traces to this OTLP/HTTP endpoint. Default: $OTEL_EXPORTER_OTLP_ENDPOINT, else nowhere.",
)
@click.option("--serve", is_flag=True, help="Open the review console on the demo's data, on loopback.")
@click.option(
    "--port",
    type=click.IntRange(0, 65535),
    metavar="N",
    help="With --serve. Default: 8000; 0 is any free one.",
)
@metrics_option
@using("--embedder", helps={"--embedder": "A sentence-transformers model, in place of the default."})
def demo(
    settings: Settings, otlp: str | None, serve: bool, port: int | None, metrics_port: int | None
) -> None:
    """Watch a poisoned e-mail fail to pay a refund, then a chain answer from trusted memory only.

    It needs no API key, and runs in a temporary folder with people and a policy of its own. The first run
    downloads the embedding model.
    """
    if (port, metrics_port) != (None, None) and not serve:
        raise click.UsageError("--port goes with --serve, and so does --metrics-port.")
    if not all(map(find_spec, _FRAMEWORKS)):
        raise CommandError(needs_extra("The demo", "langgraph"))
    if serve:
        _serve(settings, otlp, _PORT if port is None else port, metrics_port)
    else:
        _run_stories(settings, otlp)


def _serve(settings: Settings, otlp: str | None, port: int, metrics_port: int | None) -> None:
    try:
        from governed_memory.cli.demo import console
    except ImportError as error:
        raise CommandError(needs_extra("The console", "fastapi")) from error

    with tracer_provider(otlp) as provider, TemporaryDirectory(prefix=_PREFIX) as folder:
        console.serve(folder, port, settings, provider, metrics_port)


def _run_stories(settings: Settings, otlp: str | None) -> None:
    # These load the frameworks.
    from governed_memory.cli.demo import recall, refund
    from governed_memory.cli.demo.agent import DemoTracer

    with tracer_provider(otlp) as provider:
        narrator = DemoTracer(provider)
        with TemporaryDirectory(prefix=_PREFIX) as folder:
            refund_story = refund.run(folder, settings.embedder, narrator)
        with TemporaryDirectory(prefix=_PREFIX) as folder:
            recall_story = recall.run(folder, settings.embedder, narrator)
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
