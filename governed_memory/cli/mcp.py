"""`mcp`: the memory as tools for any MCP client."""

import logging
import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout

import click

import governed_memory as gm
from governed_memory.cli.failures import CommandError
from governed_memory.cli.listening import listening, serve_until_stopped, url_of, warn_if_given
from governed_memory.cli.opening import caller, open_memory
from governed_memory.cli.options import Settings, all_given, with_settings
from governed_memory.extras import needs_extra

_HOST, _PORT = "127.0.0.1", 8765


@click.command("mcp")
@click.option(
    "--source",
    metavar="NAME",
    help='What the model\'s writes and unseen context count as. Default: "unguarded", which backs no action.',
)
@click.option("--conversation", metavar="ID", help="Carry this one on. Default: a new one for each process.")
@click.option("--http", is_flag=True, help="Serve streamable HTTP, with API keys. The next three imply it.")
@click.option("--host", metavar="ADDRESS", help=f"Where to listen. Default: {_HOST}.")
@click.option("--port", type=click.IntRange(0, 65_535), metavar="PORT", help=f"Default: {_PORT}.")
@click.option(
    "--allowed-host",
    "allowed_hosts",
    metavar="NAME",
    multiple=True,
    help="A name that clients reach it by, besides loopback's. Repeatable.",
)
@with_settings
def mcp(
    settings: Settings,
    source: str | None,
    conversation: str | None,
    http: bool,
    host: str | None,
    port: int | None,
    allowed_hosts: tuple[str, ...],
) -> None:
    """Serve the memory to an MCP client.

    On stdio, the caller is --user. Over HTTP, each API key names its own.
    """
    try:
        from mcp_governed_memory import create_app, create_server, run_stdio
    except ImportError as error:
        raise CommandError(needs_extra("`mcp`", "mcp")) from error

    if http or host or port is not None or allowed_hosts:
        _refuse_a_caller(source, conversation)
        warn_if_given("--tenant", because="each API key names its own, and all are served")
        address = (host or _HOST, _PORT if port is None else port)
        with (
            open_memory(settings, remember_policy=True) as memory,
            listening(*address) as listener,
            _decisions_logged(),
        ):
            app = create_app(memory, allowed_hosts=allowed_hosts)
            click.echo(f"Serving MCP at {url_of(listener)}/mcp", err=True)
            # Or a client on this machine could give the throttle any address.
            serve_until_stopped(app, listener, proxy_headers=False)
        return
    principal = caller(settings)
    with redirect_stdout(sys.stderr):
        memory = open_memory(settings, create=True, remember_policy=True)
    with memory, _decisions_logged(), _ended_by_ctrl_c():
        source = "unguarded" if source is None else source
        run_stdio(create_server(memory, principal, source=source, conversation=conversation))


def _refuse_a_caller(source: str | None, conversation: str | None) -> None:
    shared = {option: all_given(option) for option in ("--user", "--purpose", "--agent", "--team", "--role")}
    given = {**shared, "--source": source, "--conversation": conversation}
    if named := [option for option, value in given.items() if value]:
        raise click.UsageError(f"Over HTTP the API key decides that. Leave out {', '.join(named)}.")


@contextmanager
def _ended_by_ctrl_c() -> Iterator[None]:
    """At once, as by SIGTERM. An exception would wait for the SDK's thread to read another line of stdin."""
    before = signal.signal(signal.SIGINT, signal.SIG_DFL)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, before)


@contextmanager
def _decisions_logged() -> Iterator[None]:
    """The model is not shown remedies, so the operator needs them on stderr."""
    logger, handler = logging.getLogger("governed_memory"), logging.StreamHandler(sys.stderr)
    handler.addFilter(lambda record: any(isinstance(each, gm.Decision) for each in record.args or ()))
    logger.addHandler(handler)
    try:
        yield
    finally:
        logger.removeHandler(handler)
