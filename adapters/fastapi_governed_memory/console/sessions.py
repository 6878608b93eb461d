"""Signing in and out, and the checks before every page. The cookie holds the API key and a session's id.

The cookie holds the API key and a session's id, encrypted so that only this memory's processes can read
them. Both are checked against the ledger on each request, so a sign-out or a revocation holds at once.
"""

import hmac
import secrets
from base64 import urlsafe_b64encode
from collections.abc import Callable, Mapping
from contextvars import Context
from dataclasses import dataclass
from datetime import timedelta
from functools import cached_property

from cryptography.fernet import Fernet, InvalidToken
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response

from fastapi_governed_memory.console.rendering import mount_prefix, redirect, render
from governed_memory import (
    Admin,
    Conversation,
    GovernedMemory,
    IdentityError,
    InvalidInput,
    Principal,
    SignInThrottle,
    Throttled,
)
from governed_memory.adapting import KeySessions, derived_key
from governed_memory.types import Grant

PAGE_SIZE = 25
_MOST_DIGITS = 15
_SESSION, _NONCE = "governed_memory_session", "governed_memory_sign_in"
_LIFETIME = timedelta(hours=12)
_FORGED = "The form is out of date, or came from another site. Nothing was changed. Open the page again."


@dataclass(frozen=True, repr=False)
class PageContext:
    """One request by someone who is signed in. It is all that a page is given."""

    request: Request
    form: Mapping[str, str]
    memory: GovernedMemory
    grant: Grant
    secret: str

    @cached_property
    def admin(self) -> Admin:
        return self.memory.admin(self.memory.admit(self.grant, administering=True))

    @property
    def token(self) -> str:
        """The CSRF token. It is derived from the API key, so every process computes the same one."""
        return self._mac("csrf")

    @property
    def id(self) -> str:
        return str(self.request.path_params["id"])

    def conversation(self, reader: Principal) -> Conversation:
        """The conversation to read in: one for each key, user and purpose, so that lineages stay small."""
        thread = f"console-{self._mac(reader.user, reader.purpose)[:12]}"
        # In an empty context, or it would join whichever conversation a host application has made current.
        return Context().run(self.memory.current_conversation, reader, thread=thread, adapter="console")

    def field(self, name: str) -> str:
        return self.form.get(name, "")

    def name(self, field: str) -> str | None:
        """The field exactly as typed, since " jane" is not "jane". None if it is blank."""
        return self.field(field) if self.field(field).strip() else None

    def is_ticked(self, name: str) -> bool:
        if self.field(name) not in ("", "yes"):
            raise InvalidInput(f'{name} must be "yes", or left out.')
        return bool(self.field(name))

    def number(self, name: str) -> int:
        given = {**self.request.query_params, **self.form, **self.request.path_params}.get(name, "0")
        if not (given.isascii() and given.isdigit() and len(given) <= _MOST_DIGITS):
            raise InvalidInput(f"{name} must be a whole number, of at most {_MOST_DIGITS} digits.")
        return int(given)

    def render(self, template: str, status: int = 200, /, **values: object) -> Response:
        return render(self.request, template, status, ctx=self, page_size=PAGE_SIZE, **values)

    def redirect(self, path: str) -> Response:
        return redirect(self.request, path)

    def _mac(self, *parts: str | None) -> str:
        return hmac.new(self.secret.encode(), ascii(parts).encode(), "sha256").hexdigest()


class Sessions:
    def __init__(self, memory: GovernedMemory, throttle: SignInThrottle) -> None:
        self._memory = memory
        self._throttle = throttle
        self._sessions = KeySessions(memory, _LIFETIME)
        self._cipher = Fernet(urlsafe_b64encode(derived_key(memory, "console cookie")))

    def sign_in(self, request: Request, form: Mapping[str, str]) -> Response:
        if request.method != "POST":
            return _sign_in_page(request)
        _check_csrf(request, form, request.cookies.get(_NONCE, ""))
        secret = form.get("key", "").strip()
        try:
            self._throttle.attempt(_address(request), secret, self._memory.authenticate)
            session = self._sessions.start(secret)
        except IdentityError as error:
            return _sign_in_page(request, error)
        cookie = self._cipher.encrypt(f"{session} {secret}".encode()).decode()
        return _with_cookie(request, redirect(request, "/"), _SESSION, cookie)

    def signed_in(
        self, page: Callable[[PageContext], Response], request: Request, form: Mapping[str, str]
    ) -> Response:
        if not (cookie := request.cookies.get(_SESSION)):
            return redirect(request, "/sign-in")
        try:
            grant = self._throttle.attempt(_address(request), cookie, self._resume)
            secret, _ = self._decrypt(cookie)
            ctx = PageContext(request, form, self._memory, grant, secret)
        except IdentityError as error:
            return _with_cookie(request, _sign_in_page(request, error), _SESSION, "")
        if request.method == "POST":
            _check_csrf(request, form, ctx.token)
        return page(ctx)

    def sign_out(self, ctx: PageContext) -> Response:
        self._sessions.end(*self._decrypt(ctx.request.cookies[_SESSION]))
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


def _sign_in_page(request: Request, error: IdentityError | None = None) -> Response:
    known = request.cookies.get(_NONCE, "")
    nonce = known if known.isascii() and known.isalnum() else secrets.token_hex(32)
    response = render(request, "sign_in", 403 if error else 200, token=nonce, error=error)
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
