"""The console's routes, the headers on all that it sends, and how errors become pages."""

import logging
from collections.abc import Callable, Mapping
from functools import partial
from http import HTTPStatus

from starlette.applications import Starlette
from starlette.concurrency import run_in_threadpool
from starlette.datastructures import MutableHeaders
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Mount, Route
from starlette.staticfiles import StaticFiles
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from fastapi_governed_memory.console.pages import audit, erasure, policy, records, reviews, search
from fastapi_governed_memory.console.rendering import render
from fastapi_governed_memory.console.sessions import Sessions
from fastapi_governed_memory.console.visits import Visit
from fastapi_governed_memory.responses import headers_of
from governed_memory import (
    Conflict,
    Denied,
    GovernedMemory,
    GovernedMemoryError,
    InvalidInput,
    NotFound,
    SignInThrottle,
    TamperedError,
)
from governed_memory.adapting import checked_memory

logger = logging.getLogger("governed_memory")

_Page = Callable[[Visit], Response]

_MOST_FIELDS, _LARGEST_FORM = 12, 2**20
_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; style-src 'self'; img-src 'self'; form-action 'self'; "
        "base-uri 'none'; frame-ancestors 'none'"
    ),
    "Cache-Control": "no-store",
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "X-Frame-Options": "DENY",
}
_PROBLEMS: dict[type[GovernedMemoryError], tuple[int, str]] = {
    Denied: (403, "Not allowed"),
    NotFound: (404, "Not found"),
    Conflict: (409, "That has changed"),
    InvalidInput: (400, "That cannot be done"),
    TamperedError: (500, "The ledger has been altered"),
}
# A mistake in one of these forms shows the form again, as it was typed.
_FORMS: dict[_Page, str] = {search.search: "search", erasure.plan: "erasure", policy.check: "policy_check"}


def create_console(memory: GovernedMemory, *, throttle: SignInThrottle | None = None) -> ASGIApp:
    """The review console, to mount under any prefix. People sign in to it with the memory's API keys.

    Args:
        throttle: Counts failed sign-ins. Pass the one that the rest of the server uses, to share its limit.
    """
    sessions = Sessions(checked_memory(memory), throttle or SignInThrottle())
    pages: list[tuple[str, str, _Page]] = [
        ("GET", "/", _home),
        ("POST", "/sign-out", sessions.sign_out),
        ("GET", "/reviews", reviews.queue),
        ("GET", "/reviews/{id}", reviews.queue),
        ("POST", "/reviews/{id}/approve", reviews.approve),
        ("POST", "/reviews/{id}/reject", reviews.reject),
        ("GET", "/search", search.blank),
        ("POST", "/search", search.search),
        ("POST", "/records", records.find),
        ("GET", "/records/{id}", records.show),
        ("GET", "/records/{id}/quarantine", records.preview),
        ("POST", "/records/{id}/quarantine", records.quarantine),
        ("POST", "/records/{id}/release", records.release),
        ("POST", "/records/{id}/endorse", records.endorse),
        ("GET", "/audit", audit.log),
        ("POST", "/audit", audit.verify),
        ("GET", "/audit/{seq}", audit.explain),
        ("GET", "/erasure", erasure.start),
        ("POST", "/erasure", erasure.plan),
        ("POST", "/erasure/{id}", erasure.erase),
        ("POST", "/erasure/{id}/forget-chroma", erasure.forget_chroma),
        ("GET", "/erasure/{id}", erasure.receipt),
        ("GET", "/erasure/{id}/receipt.json", erasure.download),
        ("GET", "/policy", policy.show),
        ("POST", "/policy", policy.store),
        ("POST", "/policy/check", policy.check),
        ("POST", "/policy/remove", policy.remove),
    ]
    routes = [
        _route("/sign-in", ["GET", "POST"], sessions.sign_in),
        *(
            _route(path, [verb], partial(sessions.signed_in, partial(_shown, page)))
            for verb, path, page in pages
        ),
        Mount("/static", StaticFiles(packages=[(__package__, "static")])),
    ]
    handlers = {HTTPException: _http_problem, GovernedMemoryError: _unavailable}
    return _Guarded(Starlette(routes=routes, exception_handlers=handlers, max_body_size=_LARGEST_FORM))


class _Guarded:
    """Outside the application, so that even the answer to a crash has the headers."""

    def __init__(self, app: Starlette) -> None:
        self.app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_guarded(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(_HEADERS)
            await send(message)

        await self.app(scope, receive, send_guarded)


def _route(path: str, methods: list[str], answer: Callable[[Request, Mapping[str, str]], Response]) -> Route:
    async def endpoint(request: Request) -> Response:
        async with request.form(max_files=0, max_fields=_MOST_FIELDS) as form:
            fields = {name: str(value) for name, value in form.items()}
            if len(fields) < len(form.multi_items()):
                raise HTTPException(400, "The form has a field twice.")
        return await run_in_threadpool(answer, request, fields)

    return Route(path, endpoint, methods=methods)


def _home(visit: Visit) -> Response:
    """Only where to begin: each page asks the kernel for itself."""
    roles = set(visit.grant.roles)
    first = "/reviews" if roles & {"admin", "reviewer"} else "/audit" if "auditor" in roles else "/search"
    return visit.redirect(first)


def _shown(page: _Page, visit: Visit) -> Response:
    try:
        return page(visit)
    except tuple(_PROBLEMS) as error:
        status, heading = next(problem for kind, problem in _PROBLEMS.items() if isinstance(error, kind))
        return visit.page(_FORMS.get(page, "problem"), status, heading=heading, error=error)


def _http_problem(request: Request, error: Exception) -> Response:
    assert isinstance(error, HTTPException)
    heading = HTTPStatus(error.status_code).phrase.capitalize()
    detail = "The console has no such page." if error.status_code in (404, 405) else error.detail
    response = render(request, "problem", error.status_code, heading=heading, error=detail)
    response.headers.update(headers_of(error, request))
    return response


def _unavailable(request: Request, error: Exception) -> Response:
    # The cause may name a path or a host, and the caller may not be signed in.
    logger.error("The console could not answer. %s: %s", type(error).__name__, error)
    detail = "The memory cannot answer just now. The server's log says why."
    return render(request, "problem", 503, heading="Unavailable", error=detail)
