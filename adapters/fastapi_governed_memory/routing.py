"""A route that does all of a request's work in one trip to a worker thread.

FastAPI describes the routes. Its own handler would parse and serialise on the event loop, parse before the
caller has signed in, and change threads for each dependency.
"""

from collections.abc import Callable, Coroutine
from typing import Annotated, Any, get_type_hints

from fastapi import APIRouter, Depends, Header, Request, Response, Security
from fastapi.routing import APIRoute
from fastapi.security import HTTPBearer
from starlette.concurrency import run_in_threadpool
from starlette.requests import ClientDisconnect

from fastapi_governed_memory.callers import Caller, SignIn, bearer_in
from fastapi_governed_memory.parsing import from_json, from_query, read_body
from fastapi_governed_memory.responses import error_response, json_response
from fastapi_governed_memory.wire import CONVERSATION, PURPOSE, USER, Body, Problem
from governed_memory import GovernedMemoryError

_BEARER = HTTPBearer(description="An API key, or an OIDC token.")
PROBLEMS: dict[int | str, dict[str, Any]] = {
    "4XX": {"model": Problem, "description": "Refused. Nothing was changed."},
    503: {"model": Problem, "description": "The ledger, the embedder or the issuer failed."},
}


def _admin_headers(
    _: Annotated[object, Security(_BEARER)],
    user: Annotated[str | None, Header(alias=USER, description="One of the credential's users.")] = None,
) -> None:
    """Only describes them."""


def _conversation_headers(
    _: Annotated[None, Depends(_admin_headers)],
    purpose: Annotated[str | None, Header(alias=PURPOSE, description="One of its purposes.")] = None,
    id: Annotated[str | None, Header(alias=CONVERSATION, description="Any id; taint follows it.")] = None,
) -> None:
    """Likewise."""


AdminCaller = Annotated[Caller, Depends(_admin_headers)]
ConversationCaller = Annotated[Caller, Depends(_conversation_headers)]


class _GovernedRoute(APIRoute):
    """Its endpoint takes `caller`, the path's parameters as strings, and perhaps a `body` or a `query`."""

    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        models = get_type_hints(self.endpoint)

        def answer(request: Request, content: bytes) -> Response:
            sign_in: SignIn = request.app.state.sign_in
            try:
                arguments = {
                    "caller": sign_in.caller(request),
                    **{name: request.path_params[name] for name in self.param_convertors},
                    # Parsed even where none is wanted, so that no field is ignored in silence.
                    "query": from_query(models.get("query", Body), request.query_params),
                    "body": from_json(models.get("body", Body), content),
                }
                wanted = {name: value for name, value in arguments.items() if name in models}
                return json_response(self.endpoint(**wanted))
            except GovernedMemoryError as error:
                return error_response(error, has_token=bearer_in(request) is not None)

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
