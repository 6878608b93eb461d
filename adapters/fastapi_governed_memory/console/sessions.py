"""Signing in and out, and the checks before every page.

The cookie holds the API key and a session's id, encrypted so that only this memory's processes can read
them. Both are checked against the ledger on each request, so a sign-out or a revocation holds at once.
"""

import hmac
import re
import secrets
from base64 import urlsafe_b64encode
from collections.abc import Mapping
from datetime import timedelta
from urllib.parse import quote

from cryptography.fernet import Fernet, InvalidToken
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response

from fastapi_governed_memory.console.context import Page, PageContext, own_link
from fastapi_governed_memory.console.rendering import mount_prefix, redirect, render
from governed_memory import GovernedMemory, IdentityError, SignInThrottle, Throttled
from governed_memory.adapting import KeySessions, derived_key
from governed_memory.types import Grant

_SESSION, _NONCE = "governed_memory_session", "governed_memory_sign_in"
_LIFETIME = timedelta(hours=12)
_FORGED = "The form is out of date, or came from another site. Nothing was changed. Open the page again."
# Only a page of the console's own, so that no link can send someone to another site through the sign-in.
_OWN_PAGE = re.compile(r"(/\w[\w.-]*)+(\?[a-z0-9=&]+)?", re.ASCII)


class Sessions:
    def __init__(self, memory: GovernedMemory, throttle: SignInThrottle) -> None:
        self._memory = memory
        self._throttle = throttle
        self._sessions = KeySessions(memory, _LIFETIME)
        self._cipher = Fernet(urlsafe_b64encode(derived_key(memory, "console cookie")))

    def sign_in(self, request: Request, form: Mapping[str, str]) -> Response:
        wanted = form.get("next") or request.query_params.get("next", "")
        if request.method != "POST":
            return _sign_in_page(request, wanted)
        _check_csrf(request, form, request.cookies.get(_NONCE, ""))
        secret = form.get("key", "").strip()
        try:
            self._throttle.attempt(_address(request), secret, self._memory.authenticate)
            session = self._sessions.start(secret)
        except IdentityError as error:
            return _sign_in_page(request, wanted, error)
        cookie = self._cipher.encrypt(f"{session} {secret}".encode()).decode()
        return _with_cookie(request, redirect(request, _own_page(wanted) or "/"), _SESSION, cookie)

    def signed_in(self, page: Page, request: Request, form: Mapping[str, str]) -> Response:
        wanted = "" if request.method == "POST" else _own_page(own_link(request))
        if not (cookie := request.cookies.get(_SESSION)):
            return redirect(request, f"/sign-in?next={quote(wanted)}" if wanted else "/sign-in")
        try:
            grant = self._throttle.attempt(_address(request), cookie, self._resume)
            ctx = PageContext(request, form, self._memory, grant, *self._decrypt(cookie))
        except IdentityError as error:
            return _with_cookie(request, _sign_in_page(request, wanted, error), _SESSION, "")
        if request.method != "POST":
            return page(ctx.with_link_opened())
        _check_csrf(request, form, ctx.token)
        return page(ctx)

    def sign_out(self, ctx: PageContext) -> Response:
        self._sessions.end(ctx.secret, ctx.session)
        return _with_cookie(ctx.request, ctx.redirect("/sign-in"), _SESSION, "")

    def _resume(self, cookie: str) -> Grant:
        return self._sessions.resume(*self._decrypt(cookie))

    def _decrypt(self, cookie: str) -> tuple[str, str]:
        """The API key and the session's id."""
        try:
            session, _, secret = self._cipher.decrypt(cookie.encode()).decode().partition(" ")
        except InvalidToken:
            raise IdentityError("The session has ended. Sign in again with your API key.") from None
        return secret, session


def _address(request: Request) -> str:
    return request.client.host if request.client else ""


def _check_csrf(request: Request, form: Mapping[str, str], token: str) -> None:
    # A sibling host, or another port, can plant cookies; it cannot forge Sec-Fetch-Site.
    is_foreign = request.headers.get("sec-fetch-site", "none") not in ("same-origin", "none")
    if is_foreign or not token or not hmac.compare_digest(ascii(form.get("csrf")), ascii(token)):
        raise HTTPException(403, _FORGED)


def _own_page(link: str) -> str:
    return link if _OWN_PAGE.fullmatch(link) else ""


def _sign_in_page(request: Request, wanted: str, error: IdentityError | None = None) -> Response:
    known = request.cookies.get(_NONCE, "")
    nonce = known if known.isascii() and known.isalnum() else secrets.token_hex(32)
    response = render(
        request, "sign_in", 403 if error else 200, token=nonce, error=error, next=_own_page(wanted)
    )
    if isinstance(error, Throttled):
        response.status_code, response.headers["Retry-After"] = 429, str(error.retry_after)
    return _with_cookie(request, response, _NONCE, nonce)


def _with_cookie(request: Request, response: Response, name: str, value: str) -> Response:
    """Set a cookie, or remove it if the value is empty."""
    response.set_cookie(
        name,
        value,
        max_age=None if value else 0,
        path=mount_prefix(request) or "/",
        secure=request.scope["scheme"] == "https",
        httponly=True,
        samesite="strict",
    )
    return response
