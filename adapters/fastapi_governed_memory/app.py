"""The application, to serve or to mount."""

from fastapi import FastAPI, Response
from starlette.exceptions import HTTPException

from fastapi_governed_memory.console.app import create_console
from fastapi_governed_memory.handler import PROBLEMS, Authenticator
from fastapi_governed_memory.oidc import OIDC
from fastapi_governed_memory.responses import error_response, http_error_response, json_response
from fastapi_governed_memory.routes import admin_router, conversation_router
from governed_memory import GovernedMemory, GovernedMemoryError, InvalidInput, Principal, SignInThrottle
from governed_memory.adapting import checked_memory


def create_app(
    memory: GovernedMemory,
    *,
    oidc: OIDC | None = None,
    throttle: SignInThrottle | None = None,
    max_body_bytes: int = 8 * 2**20,
    console: bool = True,
) -> FastAPI:
    """The REST API of a memory, which stays yours to close.

    Args:
        oidc: Accept an issuer's tokens, as well as API keys.
        throttle: The limit on failed sign-ins.
        console: Serve the review console at /console.
    """
    if not isinstance(max_body_bytes, int) or max_body_bytes < 1:
        raise InvalidInput("max_body_bytes must be a whole number, 1 or more.")
    # The stock documentation pages load their scripts from another host.
    app = FastAPI(
        title="governed-memory",
        version="1",
        docs_url=None,
        redoc_url=None,
        # Its logs hold exceptions' messages, and it must set up no exporter of its own.
        telemetry={"logs": False, "auto_configure": False},
        exception_handlers={HTTPException: http_error_response},
    )
    throttle = throttle or SignInThrottle()
    app.state.authenticator = Authenticator(checked_memory(memory), oidc, throttle)
    app.state.max_body_bytes = max_body_bytes
    # include_router would build every route again, on the event loop, during the first request.
    app.router.routes += [*conversation_router.routes, *admin_router.routes]
    if console:
        app.mount("/console", create_console(memory, throttle=throttle))

    @app.head("/healthz", include_in_schema=False)
    @app.get("/healthz", tags=["health"])
    async def healthz() -> Response:
        """The process answers."""
        return json_response({"ok": True})

    @app.head("/readyz", include_in_schema=False)
    @app.get("/readyz", tags=["health"], responses={503: PROBLEMS[503]})
    def readyz() -> Response:
        """The ledger answers too."""
        try:
            # This reads the ledger, and neither stores nor audits anything.
            _ = memory.conversation(Principal("readyz")).policy
        except GovernedMemoryError as error:
            return error_response(error)
        return json_response({"ok": True})

    return app
