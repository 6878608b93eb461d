"""`serve`: the REST API and the console."""

from __future__ import annotations

import ipaddress
import socket
from typing import TYPE_CHECKING, Any

import click

import governed_memory as gm
from governed_memory.cli.documents import print_json
from governed_memory.cli.failures import CommandError
from governed_memory.cli.opening import open_memory
from governed_memory.cli.options import Settings, with_settings
from governed_memory.cli.terminal import Screen, warn
from governed_memory.extras import needs_extra

if TYPE_CHECKING:
    from fastapi_governed_memory import OIDC


@click.command()
@click.option("--host", metavar="ADDRESS", default="127.0.0.1", help="Default: 127.0.0.1, this machine only.")
@click.option("--port", type=click.IntRange(0, 65_535), metavar="N", default=8000, help="Default: 8000.")
@click.option("--no-console", is_flag=True, help="Serve only the API.")
@click.option("--max-body-bytes", type=click.IntRange(1), metavar="N", help="Default: 8 MiB.")
@click.option("--oidc-issuer", "issuer", metavar="URL", help="Also accept this issuer's tokens.")
@click.option("--oidc-audience", "audience", metavar="NAME", help="Whom they must be for.")
@click.option("--oidc-jwks", "jwks_url", metavar="URL", help="The issuer's public keys.")
@click.option("--oidc-user-claim", "user_claim", metavar="CLAIM", help="Default: sub.")
@click.option("--oidc-tenant-claim", "tenant_claim", metavar="CLAIM", help="Default: all are in --tenant.")
@click.option("--oidc-roles-claim", "roles_claim", metavar="CLAIM", help="Default: none has a role.")
@click.option("--oidc-teams-claim", "teams_claim", metavar="CLAIM", help="Default: none is in a team.")
@with_settings
def serve(
    settings: Settings,
    /,
    host: str,
    port: int,
    no_console: bool,
    max_body_bytes: int | None,
    **oidc: str | None,
) -> None:
    """Serve the REST API and the review console, to holders of API keys."""
    try:
        import uvicorn

        from fastapi_governed_memory import create_app
    except ImportError as error:
        raise CommandError(needs_extra("`serve`", "fastapi")) from error
    issuer = _oidc(settings, {name: value for name, value in oidc.items() if value is not None})
    limit: dict[str, Any] = {"max_body_bytes": max_body_bytes} if max_body_bytes else {}
    with _listening(host, port) as listener, open_memory(settings, create=True, announce=True) as memory:
        app = create_app(memory, oidc=issuer, console=not no_console, **limit)
        _announce(settings, listener, has_console=not no_console)
        # No access log: a URL holds whatever its sender typed. The audit chain is the record of calls.
        config = uvicorn.Config(app, access_log=False, log_level="warning", server_header=False, ws="none")
        try:
            uvicorn.Server(config).run([listener])
        except KeyboardInterrupt:
            click.echo("Stopped.", err=True)


def _oidc(settings: Settings, given: dict[str, Any]) -> OIDC | None:
    from fastapi_governed_memory import OIDC

    if not given:
        return None
    issuer = {name: given.pop(name, "") for name in ("issuer", "audience", "jwks_url")}
    if not all(issuer.values()):
        raise click.UsageError("OIDC needs all of --oidc-issuer, --oidc-audience and --oidc-jwks.")
    claims = gm.ClaimMapping(
        tenant=None if "tenant_claim" in given else settings.tenant,
        agent=settings.agent,
        purposes=() if settings.purpose is None else [settings.purpose],
        **given,
    )
    return OIDC(**issuer, claims=claims)


def _listening(host: str, port: int) -> socket.socket:
    if not host.strip():
        raise click.UsageError("--host is blank. For every interface, pass 0.0.0.0.")
    try:
        listener = socket.create_server(
            (host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET
        )
    except OSError as error:
        raise CommandError(
            f"Cannot listen on {host}:{port}: {error.strerror}. Try --host or --port."
        ) from error
    # Connections inherit it. asyncio would not set it on this socket's, and each answer would wait 40 ms.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def _announce(settings: Settings, listener: socket.socket, *, has_console: bool) -> None:
    address, port = listener.getsockname()[:2]
    if not ipaddress.ip_address(address).is_loopback:
        warn(f"{address} is not loopback, and keys and text travel unencrypted. Put a TLS proxy in front.")
    url = f"http://[{address}]:{port}" if ":" in address else f"http://{address}:{port}"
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
