"""`serve` and `mcp`: the memory over HTTP, and as tools for an MCP client."""

from __future__ import annotations

import ipaddress
import logging
import signal
import socket
import sys
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, redirect_stdout
from typing import TYPE_CHECKING, Any

import click

import governed_memory as gm
from governed_memory.cli.options import (
    Settings,
    all_given,
    caller,
    has_memory,
    keep_policy,
    open_memory,
    using,
    with_settings,
)
from governed_memory.cli.output import CommandError, Screen, print_json, warn
from governed_memory.cli.telemetry import metrics_option, sent_traces, served_metrics
from governed_memory.extras import needs_extra
from governed_memory.jobs import keeping_up

if TYPE_CHECKING:
    from starlette.types import ASGIApp
if TYPE_CHECKING:
    from fastapi_governed_memory import OIDC
_FOR_TOKENS = {
    "--tenant": 'The tenant of all tokens. Default: $GOVERNED_MEMORY_TENANT, else "default".',
    "--agent": "The agent of all tokens.",
    "--purpose": "The purpose of all tokens.",
}
_HOST, _PORT = "127.0.0.1", 8765


def listen_on(host: str, port: int) -> socket.socket:
    if not host.strip():
        raise click.UsageError("--host is blank. For every interface, pass 0.0.0.0.")
    try:
        listener = socket.create_server(
            (host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET
        )
    except OSError as error:
        raise CommandError(
            f"Cannot listen on {host}:{port}: {error.strerror}. Check it, or give another with --port."
        ) from error
    # Connections inherit it. asyncio would not set it on this socket's, and each answer would wait 40 ms.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def url_of(listener: socket.socket) -> str:
    """The listener's URL, with a warning if other machines can reach it."""
    address, port = listener.getsockname()[:2]
    if not ipaddress.ip_address(address).is_loopback:
        warn(f"{address} is not loopback, and keys and text travel unencrypted. Put a TLS proxy in front.")
    return f"http://[{address}]:{port}" if ":" in address else f"http://{address}:{port}"


def serve_until_stopped(app: ASGIApp, listener: socket.socket, *, proxy_headers: bool) -> None:
    import uvicorn

    # No access log: a URL holds whatever its sender typed. The audit chain is the record of calls.
    config = uvicorn.Config(
        app,
        access_log=False,
        log_level="warning",
        server_header=False,
        ws="none",
        proxy_headers=proxy_headers,
    )
    try:
        uvicorn.Server(config).run([listener])
    except KeyboardInterrupt:
        click.echo("Stopped.", err=True)


def warn_if_given(*options: str, because: str) -> None:
    """Warn of options that have no effect, and would otherwise seem to limit who is served."""
    for option in filter(all_given, options):
        warn(f"{option} has no effect: {because}.")


@click.command(short_help="Serve the REST API and the review console.")
@click.option("--host", metavar="ADDRESS", default="127.0.0.1", help="Default: 127.0.0.1, this machine only.")
@click.option("--port", type=click.IntRange(0, 65_535), metavar="N", default=8000, help="Default: 8000.")
@click.option("--no-console", is_flag=True, help="Serve only the API.")
@click.option("--max-body-bytes", type=click.IntRange(1), metavar="N", help="Default: 8 MiB.")
@metrics_option
@click.option(
    "--sweep-hours",
    type=click.IntRange(0, 8_760),
    metavar="N",
    default=24,
    help="Verify and sweep every tenant at the start, and this often. Default: 24; 0 is never.",
)
@click.option("--oidc-issuer", "issuer", metavar="URL", help="Also accept this issuer's tokens.")
@click.option("--oidc-audience", "audience", metavar="NAME", help="Whom they must be for.")
@click.option("--oidc-jwks", "jwks_url", metavar="URL", help="The issuer's public keys.")
@click.option(
    "--oidc-algorithm", "algorithms", metavar="NAME", multiple=True, help="Repeatable. Default: RS256, ES256."
)
@click.option("--oidc-require-type", "require_type", is_flag=True, help="Accept only at+jwt tokens.")
@click.option("--oidc-user-claim", "user_claim", metavar="CLAIM", help="Default: sub.")
@click.option("--oidc-tenant-claim", "tenant_claim", metavar="CLAIM", help="Default: all are in --tenant.")
@click.option("--oidc-roles-claim", "roles_claim", metavar="CLAIM", help="Default: none has a role.")
@click.option("--oidc-teams-claim", "teams_claim", metavar="CLAIM", help="Default: none is in a team.")
@using("--memory", "--policy", "--embedder", "--chroma", *_FOR_TOKENS, helps=_FOR_TOKENS)
def serve(
    settings: Settings,
    /,
    host: str,
    port: int,
    no_console: bool,
    max_body_bytes: int | None,
    metrics_port: int | None,
    sweep_hours: int,
    **oidc: object,
) -> None:
    """Serve the REST API and the review console, to holders of API keys."""
    try:
        import uvicorn  # noqa: F401

        from fastapi_governed_memory import create_app
    except ImportError as error:
        raise CommandError(needs_extra("`serve`", "fastapi")) from error
    issuer = _oidc(settings, {name: value for name, value in oidc.items() if value not in (None, (), False)})
    limit: dict[str, Any] = {"max_body_bytes": max_body_bytes} if max_body_bytes else {}
    is_new = not has_memory(settings.location)
    with (
        listen_on(host, port) as listener,
        served_metrics(host, metrics_port) as meters,
        sent_traces() as tracers,
        open_memory(settings, create=True, meters=meters, tracers=tracers) as memory,
    ):
        if is_new:
            warn("There was no memory at that location, so this one is new and empty.")
        app = create_app(memory, oidc=issuer, console=not no_console, **limit)
        keep_policy(settings, replacing=True)
        _announce(settings, listener, has_console=not no_console)
        with (
            gm.delivering_webhooks(memory),
            keeping_up(memory, sweep_hours) if sweep_hours else nullcontext(),
        ):
            serve_until_stopped(app, listener, proxy_headers=True)


def _oidc(settings: Settings, given: dict[str, Any]) -> OIDC | None:
    from fastapi_governed_memory import OIDC

    if not given:
        warn_if_given(*_FOR_TOKENS, because="it is for OIDC tokens, and every API key is served")
        return None
    issuer = {name: given.pop(name, "") for name in ("issuer", "audience", "jwks_url")}
    if not all(issuer.values()):
        raise click.UsageError("OIDC needs all of --oidc-issuer, --oidc-audience and --oidc-jwks.")
    issuer |= {name: given.pop(name) for name in ("algorithms", "require_type") if name in given}
    if "tenant_claim" in given:
        warn_if_given("--tenant", because="each token names its own, and all are served")
    claims = gm.ClaimMapping(
        tenant=None if "tenant_claim" in given else settings.tenant,
        agent=settings.agent,
        purposes=() if settings.purpose is None else [settings.purpose],
        **given,
    )
    return OIDC(**issuer, claims=claims)


def _announce(settings: Settings, listener: socket.socket, *, has_console: bool) -> None:
    url = url_of(listener)
    places = {
        "url": url,
        "openapi": f"{url}/openapi.json",
        "console": f"{url}/console/" if has_console else None,
    }
    if settings.as_json:
        print_json(places)
        return
    screen = Screen()
    screen.row(f"Serving at {url}, described at {places['openapi']}")
    if has_console:
        screen.row(f"The console is at {places['console']}")
    screen.say("Requests need a key, from `governed-memory keys create`. Ctrl-C stops it.")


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
        _refuse_caller_options(source, conversation)
        warn_if_given("--tenant", because="each API key names its own, and all are served")
        address = (host or _HOST, _PORT if port is None else port)
        with (
            open_memory(settings) as memory,
            listen_on(*address) as listener,
            _decisions_logged(),
        ):
            app = create_app(memory, allowed_hosts=allowed_hosts)
            keep_policy(settings, replacing=True)
            click.echo(f"Serving MCP at {url_of(listener)}/mcp", err=True)
            # With proxy headers, a client on this machine could claim any address to evade the throttle.
            serve_until_stopped(app, listener, proxy_headers=False)
        return
    principal = caller(settings)
    with redirect_stdout(sys.stderr):
        memory = open_memory(settings, create=True)
    with memory, _decisions_logged(), _ended_by_ctrl_c():
        source = "unguarded" if source is None else source
        server = create_server(memory, principal, source=source, conversation=conversation)
        keep_policy(settings, replacing=True)
        run_stdio(server)


def _refuse_caller_options(source: str | None, conversation: str | None) -> None:
    shared = {option: all_given(option) for option in ("--user", "--purpose", "--agent", "--team", "--role")}
    given = {**shared, "--source": source, "--conversation": conversation}
    if named := [option for option, value in given.items() if value]:
        raise click.UsageError(f"Over HTTP the API key decides that. Leave out {', '.join(named)}.")


@contextmanager
def _ended_by_ctrl_c() -> Iterator[None]:
    """Let Ctrl-C end the process at once. An exception would wait for the SDK to read a line of stdin."""
    before = signal.signal(signal.SIGINT, signal.SIG_DFL)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, before)


@contextmanager
def _decisions_logged() -> Iterator[None]:
    """Log decisions to stderr, for the operator: the model is not shown their remedies."""
    logger, handler = logging.getLogger("governed_memory"), logging.StreamHandler(sys.stderr)
    handler.addFilter(lambda record: any(isinstance(each, gm.Decision) for each in record.args or ()))
    logger.addHandler(handler)
    try:
        yield
    finally:
        logger.removeHandler(handler)
