"""Handling a request: parse it, authenticate its caller, run its route. No error repeats what was sent.

FastAPI describes the routes. Its own handler would parse and serialise on the event loop, parse before the
caller has signed in, and change threads for each dependency.
"""

import codecs
from collections.abc import Callable, Coroutine
from contextvars import Context
from dataclasses import dataclass
from typing import Annotated, Any, TypeVar, Unpack, get_type_hints
from urllib.parse import unquote_to_bytes

from fastapi import APIRouter, Depends, Header, Response, Security
from fastapi.routing import APIRoute
from fastapi.security import HTTPBearer
from pydantic import ValidationError
from starlette.concurrency import run_in_threadpool
from starlette.datastructures import Headers, QueryParams
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request

from fastapi_governed_memory.oidc import OIDC
from fastapi_governed_memory.responses import error_response, json_response
from fastapi_governed_memory.wire import CONVERSATION, PURPOSE, USER, Body, Problem
from governed_memory import (
    Admin,
    Conversation,
    GovernedMemory,
    GovernedMemoryError,
    IdentityError,
    InvalidInput,
    Principal,
    SignInThrottle,
)
from governed_memory.types import AdmitOptions, Grant

Model = TypeVar("Model", bound=Body)
_ADAPTER = "fastapi"
_BEARER = HTTPBearer(description="An API key, or an OIDC token.")
PROBLEMS: dict[int | str, dict[str, Any]] = {
    "4XX": {"model": Problem, "description": "Refused. Nothing was changed."},
    503: {"model": Problem, "description": "The ledger, the embedder or the issuer failed."},
}


async def read_body(request: Request, max_bytes: int) -> bytes:
    """Refuses a body by its declared length, or else as soon as too much of it has come."""
    length, content = request.headers.get("content-length", ""), bytearray()
    if not (length.isdecimal() and float(length) > max_bytes):
        async for chunk in request.stream():
            content += chunk
            if len(content) > max_bytes:
                break
        else:
            return bytes(content)
    raise HTTPException(413, f"The body is over the limit of {max_bytes:,} bytes; send less.")


def from_json(model: type[Model], content: bytes) -> Model:
    try:
        return model.model_validate_json(content.removeprefix(codecs.BOM_UTF8).strip() or b"{}", strict=True)
    except ValidationError as error:
        raise _as_request_error(error) from None


def from_query(model: type[Model], query: QueryParams) -> Model:
    if len(query) < len(query.multi_items()):
        raise InvalidInput("The URL has a parameter twice. Send each once.")
    try:
        return model.model_validate(dict(query))
    except ValidationError as error:
        raise _as_request_error(error) from None


def header(headers: Headers, name: str) -> str | None:
    """A header's one value, decoded from percent-encoded UTF-8."""
    values = headers.getlist(name)
    if len(values) > 1:
        raise InvalidInput(f"The header {name} is there twice. Send it once.")
    try:
        return unquote_to_bytes(values[0].encode("latin-1")).decode() if values else None
    except UnicodeDecodeError:
        raise InvalidInput(f"The header {name} is not UTF-8. Percent-encode its UTF-8 bytes.") from None


def _as_request_error(error: ValidationError) -> Exception:
    errors = error.errors(include_url=False, include_input=False)
    # A misspelt field is also a missing one, and the first says more.
    first = next((each for each in errors if each["type"] == "extra_forbidden"), errors[0])
    if first["type"] == "json_invalid":
        return HTTPException(400, f"The body is not valid JSON in UTF-8: {first['ctx']['error']}.")
    if first["type"] == "extra_forbidden":
        name = str(first["loc"][-1])
        shown = f" {name!r}" if name.isidentifier() and len(name) < 40 else ""
        return InvalidInput(f"The request has an unknown field{shown}. /openapi.json lists the fields.")
    return InvalidInput(f"{'.'.join(map(str, first['loc'])) or 'The body'}: {first['msg']}.")


@dataclass(frozen=True)
class Caller:
    """Who is calling: the credential says it, and the headers choose within what that grants."""

    memory: GovernedMemory
    grant: Grant
    headers: Headers

    def conversation(self, **asked: Unpack[AdmitOptions]) -> Conversation:
        """The conversation that the request names, or else a new one for this call alone."""
        principal, id = self._admit(asked), header(self.headers, CONVERSATION)
        if id is not None and not id.strip():
            raise InvalidInput(f"The header {CONVERSATION} is blank. Give an id, or leave it out.")
        # In an empty context: a conversation that is current in a surrounding app must not become the caller.
        return Context().run(self.memory.current_conversation, principal, thread=id, adapter=_ADAPTER)

    def named_conversation(self) -> Conversation:
        """The conversation that the request must name. A new one has seen nothing, so would mislead."""
        if CONVERSATION not in self.headers:
            raise InvalidInput(f"This call is about a conversation. Name one in the header {CONVERSATION}.")
        return self.conversation()

    def admin(self) -> Admin:
        return self.memory.admin(self._admit({"administering": True}))

    def source(self, claimed: str | None) -> str:
        return self.grant.default_source if claimed is None else claimed

    def _admit(self, asked: AdmitOptions) -> Principal:
        asked["user"], asked["purpose"] = header(self.headers, USER), header(self.headers, PURPOSE)
        return self.memory.admit(self.grant, **asked)


@dataclass(frozen=True)
class Authenticator:
    memory: GovernedMemory
    oidc: OIDC | None
    throttle: SignInThrottle

    def caller(self, request: Request) -> Caller:
        if (secret := bearer_token(request)) is None:
            raise IdentityError("Send one header Authorization: Bearer KEY, with an API key or a token.")
        # An API key has no dots.
        check = self.oidc._authenticate if self.oidc and "." in secret else self.memory.authenticate
        grant = self.throttle.attempt(request.client.host if request.client else "", secret, check)
        return Caller(self.memory, grant, request.headers)


def bearer_token(request: Request) -> str | None:
    match " ".join(request.headers.getlist("authorization")).split():
        case [scheme, secret] if scheme.lower() == "bearer":
            return secret
    return None


def _admin_headers(
    _: Annotated[object, Security(_BEARER)],
    user: Annotated[str | None, Header(alias=USER, description="One of the credential's users.")] = None,
) -> None:
    """Declares the headers of admin routes for OpenAPI. It is never called."""


def _conversation_headers(
    _: Annotated[None, Depends(_admin_headers)],
    purpose: Annotated[str | None, Header(alias=PURPOSE, description="One of its purposes.")] = None,
    id: Annotated[str | None, Header(alias=CONVERSATION, description="Any id; taint follows it.")] = None,
) -> None:
    """Declares the headers of conversation routes for OpenAPI. It is never called."""


AdminCaller = Annotated[Caller, Depends(_admin_headers)]
ConversationCaller = Annotated[Caller, Depends(_conversation_headers)]


class _GovernedRoute(APIRoute):
    """A route that does all of a request's work in one trip to a worker thread.

    Its endpoint takes `caller`, the path's parameters as strings, and perhaps a `body` or a `query`.
    FastAPI's own handler would parse and serialise on the event loop, parse before the caller has signed
    in, and change threads for each dependency.
    """

    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        models = get_type_hints(self.endpoint)

        def answer(request: Request, content: bytes) -> Response:
            authenticator: Authenticator = request.app.state.authenticator
            try:
                arguments = {
                    "caller": authenticator.caller(request),
                    **{name: request.path_params[name] for name in self.param_convertors},
                    # Parsed even where none is wanted, so that no field is ignored in silence.
                    "query": from_query(models.get("query", Body), request.query_params),
                    "body": from_json(models.get("body", Body), content),
                }
                wanted = {name: value for name, value in arguments.items() if name in models}
                return json_response(self.endpoint(**wanted))
            except GovernedMemoryError as error:
                return error_response(error, has_token=bearer_token(request) is not None)

        async def handle(request: Request) -> Response:
            try:
                content = await read_body(request, request.app.state.max_body_bytes)
            except ClientDisconnect:
                return Response(status_code=400)
            return await run_in_threadpool(answer, request, content)

        return handle


def new_router(tag: str) -> APIRouter:
    return APIRouter(
        prefix="/v1",
        tags=[tag],
        route_class=_GovernedRoute,
        responses=PROBLEMS,
        generate_unique_id_function=lambda route: route.name,
    )
