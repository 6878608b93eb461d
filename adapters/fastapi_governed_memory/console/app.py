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

from fastapi_governed_memory.console.context import Page, PageContext
from fastapi_governed_memory.console.pages import audit, erasure, graph, policy, records, reviews
from fastapi_governed_memory.console.rendering import render
from fastapi_governed_memory.console.sessions import Sessions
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

_MOST_FIELDS, _LARGEST_FORM = 250, 2**20
# The one field that a form may have several times: the ids of the rows that are ticked.
_TICKED = "ticked"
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


def _home(ctx: PageContext) -> Response:
    """Redirect to the first page that the key's roles are for."""
    return ctx.redirect(
        "/reviews" if ctx.has_role("reviewer") else "/audit" if ctx.has_role("auditor") else "/search"
    )


def _problem(ctx: PageContext) -> Response:
    """What a form's action was refused for."""
    if "heading" not in ctx.form:
        return _home(ctx)
    return ctx.render("problem", ctx.number("code"), heading=ctx.field("heading"), error=ctx.form)


_PAGES: dict[str, Page] = {
    "/": _home,
    "/problem": _problem,
    "/reviews/next": reviews.next_open,
    "/reviews/{id}": reviews.show,
    "/quarantines": records.quarantines,
    "/records/{id}": records.show,
    "/records/{id}/quarantine": records.preview_quarantine,
    "/audit/chain.jsonl": audit.download_chain,
    "/audit/head.json": audit.download_head,
    "/audit/public.key": audit.download_public_key,
    "/audit/{seq}": audit.show,
    "/erasure": erasure.start,
    "/erasure/plans/{id}": erasure.show_plan,
    "/erasure/{id}": erasure.show_receipt,
    "/erasure/{id}/receipt.json": erasure.download_receipt,
    "/policy": policy.show,
}
# Pages that show what their own form asks for. Each names the template that shows a mistake beside the form.
_VIEWS: dict[str, tuple[Page, str]] = {
    "/reviews": (reviews.queue, "problem"),
    "/reviews/several": (reviews.several, "problem"),
    "/records": (records.listing, "records"),
    "/search": (records.recall, "search"),
    "/graph": (graph.show, "graph"),
    "/audit": (audit.log, "audit"),
    "/audit/verify": (audit.verify, "verify"),
    "/receipts": (erasure.start, "problem"),
    "/policy/check": (policy.check, "policy_check"),
}
_ACTIONS: dict[str, Page] = {
    "/reviews/several/approve": partial(reviews.decide_several, "approve"),
    "/reviews/several/reject": partial(reviews.decide_several, "reject"),
    "/reviews/{id}/approve": partial(reviews.decide, "approve"),
    "/reviews/{id}/reject": partial(reviews.decide, "reject"),
    "/records/find": records.find,
    "/records/{id}/quarantine": records.quarantine,
    "/records/{id}/release": records.release,
    "/records/{id}/endorse": records.endorse,
    "/erasure/export": erasure.export,
    "/erasure": erasure.plan,
    "/erasure/plans/{id}": erasure.plan_again,
    "/erasure/{id}": erasure.erase,
    "/erasure/{id}/forget-chroma": erasure.forget_chroma,
    "/policy": policy.store,
}


def create_console(memory: GovernedMemory, *, throttle: SignInThrottle | None = None) -> ASGIApp:
    """The review console, to mount under any prefix. People sign in to it with the memory's API keys.

    Args:
        throttle: Counts failed sign-ins. Pass the one that the rest of the server uses, to share its limit.
    """
    sessions = Sessions(checked_memory(memory), throttle or SignInThrottle())
    views = {path: partial(_page_or_error, page, template) for path, (page, template) in _VIEWS.items()}
    table: list[tuple[str, str, Page]] = [
        ("POST", "/sign-out", sessions.sign_out),
        *(("GET", path, page) for path, page in views.items()),
        *(("POST", path, partial(_turn_to_view, path, page)) for path, page in views.items()),
        *(("GET", path, partial(_page_or_error, page, "problem")) for path, page in _PAGES.items()),
        *(("POST", path, partial(_action_or_error, action)) for path, action in _ACTIONS.items()),
    ]
    routes = [
        _route("/sign-in", ["GET", "POST"], sessions.sign_in),
        *(_route(path, [verb], partial(sessions.signed_in, page)) for verb, path, page in table),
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
            items = [(name, str(value)) for name, value in form.multi_items() if name != _TICKED]
            if len(fields := dict(items)) < len(items):
                raise HTTPException(400, "The form has a field twice.")
            fields[_TICKED] = " ".join(map(str, form.getlist(_TICKED)))
        return await run_in_threadpool(answer, request, fields)

    return Route(path, endpoint, methods=methods)


def _turn_to_view(path: str, page: Page, ctx: PageContext) -> Response:
    return ctx.turn_to(path, page, {name: value for name, value in ctx.form.items() if name != "csrf"})


def _page_or_error(page: Page, template: str, ctx: PageContext) -> Response:
    try:
        return page(ctx)
    except tuple(_PROBLEMS) as error:
        problem = _described(error)
        return ctx.render(template, int(problem["code"]), heading=problem["heading"], error=problem)


def _action_or_error(action: Page, ctx: PageContext) -> Response:
    try:
        return action(ctx)
    except tuple(_PROBLEMS) as error:
        return ctx.turn_to("/problem", _problem, _described(error))


def _described(error: GovernedMemoryError) -> dict[str, str]:
    status, heading = next(problem for kind, problem in _PROBLEMS.items() if isinstance(error, kind))
    problem = {"code": str(status), "heading": heading, "message": str(error)}
    if isinstance(error, Denied):
        problem |= {
            "rule": error.decision.rule,
            "message": f"{error.decision.reason} {error.decision.remedy}",
        }
    return problem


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
