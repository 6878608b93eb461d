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

from fastapi_governed_memory.console import pages
from fastapi_governed_memory.console.rendering import render
from fastapi_governed_memory.console.sessions import PageContext, Sessions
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

_Page = Callable[[PageContext], Response]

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
_PAGES: list[tuple[str, str, _Page]] = [
    ("GET", "/", pages.home),
    ("GET", "/reviews", pages.review_queue),
    ("GET", "/reviews/{id}", pages.review_queue),
    ("POST", "/reviews/{id}/approve", pages.approve),
    ("POST", "/reviews/{id}/reject", pages.reject),
    ("GET", "/search", pages.search_form),
    ("POST", "/search", pages.search),
    ("POST", "/records", pages.find_record),
    ("GET", "/records/{id}", pages.show_record),
    ("GET", "/records/{id}/quarantine", pages.preview_quarantine),
    ("POST", "/records/{id}/quarantine", pages.quarantine),
    ("POST", "/records/{id}/release", pages.release),
    ("POST", "/records/{id}/endorse", pages.endorse),
    ("GET", "/audit", pages.audit_log),
    ("POST", "/audit", pages.verify_audit),
    ("GET", "/audit/{seq}", pages.explain_event),
    ("GET", "/erasure", pages.erasure_form),
    ("POST", "/erasure", pages.plan_erasure),
    ("POST", "/erasure/{id}", pages.erase),
    ("POST", "/erasure/{id}/forget-chroma", pages.forget_chroma),
    ("GET", "/erasure/{id}", pages.show_receipt),
    ("GET", "/erasure/{id}/receipt.json", pages.download_receipt),
    ("GET", "/policy", pages.show_policy),
    ("POST", "/policy", pages.set_policy),
    ("POST", "/policy/check", pages.check_policy),
    ("POST", "/policy/remove", pages.remove_policy),
]
# A mistake in one of these forms shows the form again, as it was typed.
_FORMS: dict[_Page, str] = {
    pages.search: "search",
    pages.plan_erasure: "erasure",
    pages.check_policy: "policy_check",
}


def create_console(memory: GovernedMemory, *, throttle: SignInThrottle | None = None) -> ASGIApp:
    """The review console, to mount under any prefix. People sign in to it with the memory's API keys.

    Args:
        throttle: Counts failed sign-ins. Pass the one that the rest of the server uses, to share its limit.
    """
    sessions = Sessions(checked_memory(memory), throttle or SignInThrottle())
    table = [("POST", "/sign-out", sessions.sign_out), *_PAGES]
    routes = [
        _route("/sign-in", ["GET", "POST"], sessions.sign_in),
        *(
            _route(path, [verb], partial(sessions.signed_in, partial(_page_or_error, page)))
            for verb, path, page in table
        ),
        Mount("/static", StaticFiles(packages=[(__package__, "static")])),
    ]
    handlers = {HTTPException: _http_problem, GovernedMemoryError: _unavailable}
    return _SecurityHeaders(
        Starlette(routes=routes, exception_handlers=handlers, max_body_size=_LARGEST_FORM)
    )


class _SecurityHeaders:
    """Adds the headers to every response. It wraps the application, so that a crash's has them too."""

    def __init__(self, app: Starlette) -> None:
        self.app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(_HEADERS)
            await send(message)

        await self.app(scope, receive, send_with_headers)


def _route(path: str, methods: list[str], answer: Callable[[Request, Mapping[str, str]], Response]) -> Route:
    async def endpoint(request: Request) -> Response:
        async with request.form(max_files=0, max_fields=_MOST_FIELDS) as form:
            fields = {name: str(value) for name, value in form.items()}
            if len(fields) < len(form.multi_items()):
                raise HTTPException(400, "The form has a field twice.")
        return await run_in_threadpool(answer, request, fields)

    return Route(path, endpoint, methods=methods)


def _page_or_error(page: _Page, ctx: PageContext) -> Response:
    try:
        return page(ctx)
    except tuple(_PROBLEMS) as error:
        status, heading = next(problem for kind, problem in _PROBLEMS.items() if isinstance(error, kind))
        return ctx.render(_FORMS.get(page, "problem"), status, heading=heading, error=error)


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
