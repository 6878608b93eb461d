"""Results and errors, as HTTP responses."""

import json
import logging
from collections.abc import Mapping

from pydantic_core import PydanticSerializationError, to_json
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Match, Route

from fastapi_governed_memory.wire import Problem
from governed_memory import (
    Conflict,
    Denied,
    GovernedMemoryError,
    IdentityError,
    InvalidInput,
    NotFound,
    Throttled,
    as_json,
)

_CHALLENGE = 'Bearer realm="governed-memory"'
_STATUSES = {NotFound: 404, Conflict: 409, InvalidInput: 422}
_logger = logging.getLogger("governed_memory")


def json_response(value: object, status: int = 200, headers: Mapping[str, str] | None = None) -> Response:
    try:
        content = to_json(value, inf_nan_mode="strings")
    except PydanticSerializationError:
        # A held action's arguments may have a lone surrogate, which must not put the queue out of reach.
        content = json.dumps(as_json(value)).encode()
    fixed = {"Cache-Control": "no-store", "X-Content-Type-Options": "nosniff"}
    return Response(content, status, {**fixed, **(headers or {})}, "application/json")


def error_response(error: GovernedMemoryError, *, has_token: bool = False) -> Response:
    name = type(error).__name__
    if isinstance(error, Denied):
        return json_response(Problem(name, str(error.decision), error.decision), 403)
    if isinstance(error, Throttled):
        return json_response(Problem(name, str(error)), 429, {"Retry-After": str(error.retry_after)})
    if isinstance(error, IdentityError):
        # By RFC 6750, this tells a client to get a new token.
        challenge = f'{_CHALLENGE}, error="invalid_token"' if has_token else _CHALLENGE
        return json_response(Problem(name, str(error)), 401, {"WWW-Authenticate": challenge})
    for kind, status in _STATUSES.items():
        if isinstance(error, kind):
            return json_response(Problem(name, str(error)), status)
    # Its message may name the server's files or its database.
    _logger.error("A request failed with %s: %s", name, error)
    return json_response(Problem(name, "The memory cannot answer. The server's log says why."), 503)


async def http_error_response(request: Request, error: Exception) -> Response:
    assert isinstance(error, HTTPException)
    kind = NotFound if error.status_code == 404 else InvalidInput
    return json_response(Problem(kind.__name__, error.detail), error.status_code, headers_of(error, request))


def headers_of(error: HTTPException, request: Request) -> Mapping[str, str]:
    """The error's headers. For a 405, `Allow` covers every route of the path, not only the first."""
    if error.status_code != 405:
        return error.headers or {}
    routes = [route for route in request.app.routes if isinstance(route, Route)]
    here = [route for route in routes if route.matches(request.scope)[0] is Match.PARTIAL]
    methods = sorted({method for route in here for method in route.methods or ()})
    return {"Allow": ", ".join(methods)} if methods else error.headers or {}
