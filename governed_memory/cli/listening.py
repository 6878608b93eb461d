"""What the commands that serve HTTP share."""

from __future__ import annotations

import ipaddress
import socket
from typing import TYPE_CHECKING

import click

from governed_memory.cli.failures import CommandError
from governed_memory.cli.options import all_given
from governed_memory.cli.terminal import warn

if TYPE_CHECKING:
    from starlette.types import ASGIApp


def listening(host: str, port: int) -> socket.socket:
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
    """Warns if other machines can reach it."""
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
    """Ignored in silence, they would seem to limit who is served."""
    for option in filter(all_given, options):
        warn(f"{option} has no effect: {because}.")
