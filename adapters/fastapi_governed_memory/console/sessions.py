"""Signing in, and the checks that come before every page.

The cookie holds the API key and a session's id, encrypted so that only this memory's processes can read
them. Both are checked against the ledger on each request, so a sign-out or a revocation holds at once.
"""

import hmac
import secrets
from base64 import urlsafe_b64encode
from collections.abc import Callable, Mapping
from datetime import timedelta

from cryptography.fernet import Fernet, InvalidToken
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response

from fastapi_governed_memory.console.rendering import base_of, redirect, render
from fastapi_governed_memory.console.visits import Visit
from governed_memory import GovernedMemory, IdentityError, SignInThrottle, Throttled
from governed_memory.adapting import KeySessions, derived_key
from governed_memory.types import Grant

_SESSION, _NONCE = "governed_memory_session", "governed_memory_sign_in"
_LIFETIME = timedelta(hours=12)
_FORGED = "The form is out of date, or came from another site. Nothing was changed. Open the page again."


class Sessions:
    def __init__(self, memory: GovernedMemory, throttle: SignInThrottle) -> None:
        self._memory = memory
        self._throttle = throttle
        self._sessions = KeySessions(memory, _LIFETIME)
        self._seal = Fernet(urlsafe_b64encode(derived_key(memory, "console cookie")))

    def sign_in(self, request: Request, form: Mapping[str, str]) -> Response:
        if request.method != "POST":
            return _sign_in_page(request)
        _require_own_form(request, form, request.cookies.get(_NONCE, ""))
        secret = form.get("key", "").strip()
        try:
            self._throttle.attempt(_address(request), secret, self._memory.authenticate)
            session = self._sessions.start(secret)
        except IdentityError as error:
            return _sign_in_page(request, error)
        sealed = self._seal.encrypt(f"{session} {secret}".encode()).decode()
        return _with_cookie(request, redirect(request, "/"), _SESSION, sealed)

    def signed_in(
        self, page: Callable[[Visit], Response], request: Request, form: Mapping[str, str]
    ) -> Response:
        if not (sealed := request.cookies.get(_SESSION)):
            return redirect(request, "/sign-in")
        try:
            grant = self._throttle.attempt(_address(request), sealed, self._resumed)
            secret, _ = self._opened(sealed)
            visit = Visit(request, form, self._memory, grant, secret)
        except IdentityError as error:
            return _with_cookie(request, _sign_in_page(request, error), _SESSION, "")
        if request.method == "POST":
            _require_own_form(request, form, visit.token)
        return page(visit)

    def sign_out(self, visit: Visit) -> Response:
        self._sessions.end(*self._opened(visit.request.cookies[_SESSION]))
        return _with_cookie(visit.request, visit.redirect("/sign-in"), _SESSION, "")

    def _resumed(self, sealed: str) -> Grant:
        return self._sessions.resume(*self._opened(sealed))

    def _opened(self, sealed: str) -> tuple[str, str]:
        """The API key and the session's id."""
        try:
            session, _, secret = self._seal.decrypt(sealed.encode()).decode().partition(" ")
        except InvalidToken:
            raise IdentityError("The session has ended. Sign in again with your API key.") from None
        return secret, session


def _address(request: Request) -> str:
    return request.client.host if request.client else ""


def _require_own_form(request: Request, form: Mapping[str, str], token: str) -> None:
    # A sibling host, or another port, can plant cookies; it cannot make a browser misreport this.
    is_foreign = request.headers.get("sec-fetch-site", "none") not in ("same-origin", "none")
    if is_foreign or not token or not hmac.compare_digest(ascii(form.get("csrf")), ascii(token)):
        raise HTTPException(403, _FORGED)


def _sign_in_page(request: Request, error: IdentityError | None = None) -> Response:
    known = request.cookies.get(_NONCE, "")
    nonce = known if known.isascii() and known.isalnum() else secrets.token_hex(32)
    response = render(request, "sign_in", 403 if error else 200, token=nonce, error=error)
    if isinstance(error, Throttled):
        response.status_code, response.headers["Retry-After"] = 429, str(error.retry_after)
    return _with_cookie(request, response, _NONCE, nonce)


def _with_cookie(request: Request, response: Response, name: str, value: str) -> Response:
    """An empty value removes it."""
    response.set_cookie(
        name,
        value,
        max_age=None if value else 0,
        path=base_of(request) or "/",
        secure=request.scope["scheme"] == "https",
        httponly=True,
        samesite="strict",
    )
    return response
