"""Results and errors, as HTTP responses."""

import json
import logging
from collections.abc import Mapping

from pydantic_core import PydanticSerializationError, to_json
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response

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

_STATUSES = {IdentityError: 401, NotFound: 404, Conflict: 409, InvalidInput: 422}
_logger = logging.getLogger("governed_memory")


def json_response(value: object, status: int = 200, headers: Mapping[str, str] | None = None) -> Response:
    try:
        content = to_json(value, inf_nan_mode="strings")
    except PydanticSerializationError:
        # A held action's arguments may have a lone surrogate, which must not put the queue out of reach.
        content = json.dumps(as_json(value)).encode()
    fixed = {"Cache-Control": "no-store", "X-Content-Type-Options": "nosniff"}
    return Response(content, status, {**fixed, **(headers or {})}, "application/json")


def error_response(error: GovernedMemoryError) -> Response:
    name = type(error).__name__
    if isinstance(error, Denied):
        return json_response(Problem(name, str(error.decision), error.decision), 403)
    if isinstance(error, Throttled):
        return json_response(Problem(name, str(error)), 429, {"Retry-After": str(error.retry_after)})
    for kind, status in _STATUSES.items():
        if isinstance(error, kind):
            challenge = {"WWW-Authenticate": "Bearer"} if status == 401 else None
            return json_response(Problem(name, str(error)), status, challenge)
    # Its message may name the server's files or its database.
    _logger.error("A request failed with %s: %s", name, error)
    return json_response(Problem(name, "The memory cannot answer. The server's log says why."), 503)


async def http_error_response(_: Request, error: Exception) -> Response:
    assert isinstance(error, HTTPException)
    kind = NotFound if error.status_code == 404 else InvalidInput
    return json_response(Problem(kind.__name__, error.detail), error.status_code, error.headers)
