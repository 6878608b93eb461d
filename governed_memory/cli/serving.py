"""`serve`: the REST API and the console."""

from __future__ import annotations

import socket
from typing import TYPE_CHECKING, Any

import click

import governed_memory as gm
from governed_memory.cli.documents import print_json
from governed_memory.cli.failures import CommandError
from governed_memory.cli.listening import listening, serve_until_stopped, url_of, warn_if_given
from governed_memory.cli.opening import has_memory, open_memory
from governed_memory.cli.options import Settings, using
from governed_memory.cli.terminal import Screen, warn
from governed_memory.extras import needs_extra

if TYPE_CHECKING:
    from fastapi_governed_memory import OIDC

_FOR_TOKENS = {
    "--tenant": 'The tenant of all tokens. Default: $GOVERNED_MEMORY_TENANT, else "default".',
    "--agent": "The agent of all tokens.",
    "--purpose": "The purpose of all tokens.",
}


@click.command(short_help="Serve the REST API and the review console.")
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
@using("--memory", "--policy", "--embedder", "--chroma", *_FOR_TOKENS, helps=_FOR_TOKENS)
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
        import uvicorn  # noqa: F401

        from fastapi_governed_memory import create_app
    except ImportError as error:
        raise CommandError(needs_extra("`serve`", "fastapi")) from error
    issuer = _oidc(settings, {name: value for name, value in oidc.items() if value is not None})
    limit: dict[str, Any] = {"max_body_bytes": max_body_bytes} if max_body_bytes else {}
    is_new = not has_memory(settings.location)
    with (
        listening(host, port) as listener,
        open_memory(settings, create=True, remember_policy=True) as memory,
    ):
        if is_new:
            warn("There was no memory at that location, so this one is new and empty.")
        app = create_app(memory, oidc=issuer, console=not no_console, **limit)
        _announce(settings, listener, has_console=not no_console)
        serve_until_stopped(app, listener, proxy_headers=True)


def _oidc(settings: Settings, given: dict[str, Any]) -> OIDC | None:
    from fastapi_governed_memory import OIDC

    if not given:
        warn_if_given(*_FOR_TOKENS, because="it is for OIDC tokens, and every API key is served")
        return None
    issuer = {name: given.pop(name, "") for name in ("issuer", "audience", "jwks_url")}
    if not all(issuer.values()):
        raise click.UsageError("OIDC needs all of --oidc-issuer, --oidc-audience and --oidc-jwks.")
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
