"""Streamable HTTP, behind API keys."""

import logging
from collections.abc import Mapping, Sequence

from mcp import types
from mcp.server.transport_security import TransportSecurityMiddleware, TransportSecuritySettings
from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.types import ASGIApp, Receive, Scope, Send

from governed_memory import (
    Denied,
    GovernedMemory,
    GovernedMemoryError,
    IdentityError,
    SignInThrottle,
    Throttled,
)
from governed_memory.adapting import checked_memory, in_thread
from mcp_governed_memory.server import Context, server_for
from mcp_governed_memory.tools import Client

logger = logging.getLogger("governed_memory")

_LOOPBACK = ("127.0.0.1", "localhost", "[::1]")
_MAX_BODY_BYTES = 4 * 2**20
_CLIENT = "governed_memory.client"
_CHALLENGE = 'Bearer realm="governed-memory"'


def create_app(
    memory: GovernedMemory, *, allowed_hosts: Sequence[str] = (), throttle: SignInThrottle | None = None
) -> Starlette:
    """An ASGI app that serves `/mcp`. Each API key is one caller, and one conversation.

    Args:
        allowed_hosts: The names, besides loopback's, that clients reach it by.
        throttle: Limits failed sign-ins. Pass another server's to share its counts.
    """
    checked_memory(memory)
    names = [*_LOOPBACK, *([allowed_hosts] if isinstance(allowed_hosts, str) else allowed_hosts)]
    hosts = [name + port for name in names for port in ("", ":*")]
    origins = [f"{scheme}://{host}" for host in hosts for scheme in ("http", "https")]
    security = TransportSecuritySettings(allowed_hosts=hosts, allowed_origins=origins)
    app = server_for(_client_of).streamable_http_app(
        stateless_http=True,
        # The library behind event streams logs what they carry.
        json_response=True,
        max_request_body_size=_MAX_BODY_BYTES,
        transport_security=security,
    )
    app.add_middleware(_SignIn, memory, throttle or SignInThrottle(), TransportSecurityMiddleware(security))
    return app


def _client_of(context: Context) -> Client:
    assert context.request is not None, "Only HTTP reaches this server."
    client: Client = context.request.scope[_CLIENT]
    return client


class _SignIn:
    def __init__(
        self,
        app: ASGIApp,
        memory: GovernedMemory,
        throttle: SignInThrottle,
        hosts: TransportSecurityMiddleware,
    ) -> None:
        self._app, self._memory, self._throttle, self._hosts = app, memory, throttle, hosts

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "http":
            request = Request(scope)
            # The host comes first, so that a rebinding page cannot try keys.
            outcome: Client | Response | None = await self._hosts.validate_request(request)
            if outcome is None:
                outcome = await in_thread(self._client, request)
            if isinstance(outcome, Response):
                await outcome(scope, receive, send)
                return
            scope[_CLIENT] = outcome
        await self._app(scope, receive, send)

    def _client(self, request: Request) -> Client | Response:
        words = " ".join(request.headers.getlist("authorization")).split()
        if len(words) != 2 or words[0].lower() != "bearer":
            advice = "Send an API key, as one header Authorization: Bearer KEY."
            return _refusal(401, advice, {"WWW-Authenticate": _CHALLENGE})
        address = request.client.host if request.client else ""
        try:
            grant = self._throttle.attempt(address, words[1], self._memory.authenticate)
            principal = self._memory.admit(grant)
        except Throttled as error:
            return _refusal(429, str(error), {"Retry-After": str(error.retry_after)})
        except IdentityError as error:
            return _refusal(401, str(error), {"WWW-Authenticate": f'{_CHALLENGE}, error="invalid_token"'})
        except Denied as denied:
            refused = f"Denied by the rule {denied.decision.rule}. {denied.decision.reason}"
            return _refusal(403, f"{refused} MCP needs a key with one user and at most one purpose.")
        except GovernedMemoryError as error:
            # Its message may name the server's files or its database.
            logger.error("A sign-in failed with %s: %s", type(error).__name__, error)
            return _refusal(503, "The memory cannot answer. The server's log says why.")
        # Protocol 2026-07-28 has no sessions, and an older client gets a new one by reconnecting.
        return Client(self._memory, principal, f"mcp:{grant.id}", grant.default_source, is_remote=True)


def _refusal(status: int, message: str, headers: Mapping[str, str] | None = None) -> Response:
    error = {"code": types.INTERNAL_ERROR if status == 503 else types.INVALID_REQUEST, "message": message}
    return JSONResponse({"jsonrpc": "2.0", "id": None, "error": error}, status, headers)
