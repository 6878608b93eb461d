"""What a page is given, and the links that carry a form's fields from one page to the next.

Every form is answered by a redirect, so that Back and Reload work though nothing may be cached. What was
typed travels in the URL's `view`, encrypted for this session alone, so no log or history holds anyone's text.
"""

import hmac
import json
import re
import zlib
from base64 import urlsafe_b64encode
from collections.abc import Callable, Iterable, Mapping
from contextvars import Context
from dataclasses import dataclass, replace
from functools import cached_property
from urllib.parse import urlencode

from cryptography.fernet import Fernet, InvalidToken
from starlette.requests import Request
from starlette.responses import RedirectResponse, Response

from fastapi_governed_memory.console.rendering import mount_prefix, render
from governed_memory import Admin, Conversation, GovernedMemory, InvalidInput, Principal
from governed_memory.types import Grant

PAGE_SIZE = 50
_MOST_DIGITS = 15
# Proxies commonly refuse a request line of 8 KiB.
_LONGEST_URL = 6_000
# These are nobody's text, so they stay readable, and a link with only these can be passed on.
_PLAIN_FIELDS = frozenset({"status", "kind", "order", "verdict", "offset", "before", "after", "version"})
_PLAIN_VALUE = re.compile(r"[a-z]{1,10}|[0-9]{1,15}")
_OTHER_SESSION = "This link's search belonged to another session, so the page is shown without it."


@dataclass(frozen=True, repr=False)
class PageContext:
    """One request by someone who is signed in. `form` has the fields of its form, or else of its link."""

    request: Request
    form: Mapping[str, str]
    memory: GovernedMemory
    grant: Grant
    secret: str
    session: str

    @cached_property
    def admin(self) -> Admin:
        return self.memory.admin(self.memory.admit(self.grant, administering=True))

    @property
    def token(self) -> str:
        """The CSRF token. It is derived from the API key, so every process computes the same one."""
        return self._mac("csrf").hex()

    @property
    def id(self) -> str:
        return str(self.request.path_params["id"])

    def has_role(self, *roles: str) -> bool:
        """Whether to offer what these roles may do. The library still checks every call."""
        return not {"admin", *roles}.isdisjoint(self.grant.roles)

    def conversation(self, reader: Principal) -> Conversation:
        """The conversation to read in: one for each key, user and purpose, so that lineages stay small."""
        thread = f"console-{self._mac(reader.user, reader.purpose).hex()[:12]}"
        # In an empty context, or it would join whichever conversation a host application has made current.
        return Context().run(self.memory.current_conversation, reader, thread=thread, adapter="console")

    def field(self, name: str) -> str:
        return self.form.get(name, "")

    def fields(self, names: Iterable[str]) -> dict[str, str]:
        return {name: self.field(name) for name in names if self.field(name)}

    def name(self, field: str) -> str | None:
        """The field exactly as typed, since " jane" is not "jane". None if it is blank."""
        return self.field(field) if self.field(field).strip() else None

    def text(self, field: str) -> str | None:
        return self.field(field).strip() or None

    def is_ticked(self, name: str) -> bool:
        if self.field(name) not in ("", "yes"):
            raise InvalidInput(f'{name} must be "yes", or left out.')
        return bool(self.field(name))

    def number(self, name: str) -> int:
        given = {**self.form, **self.request.path_params}.get(name, "0")
        if not (given.isascii() and given.isdigit() and len(given) <= _MOST_DIGITS):
            raise InvalidInput(f"{name} must be a whole number, of at most {_MOST_DIGITS} digits.")
        return int(given)

    def render(self, template: str, status: int = 200, /, **values: object) -> Response:
        status = 409 if status == 200 and self.field("alert") else status
        return render(self.request, template, status, ctx=self, page_size=PAGE_SIZE, **values)

    def link(self, path: str, /, **fields: object) -> str:
        given = {name: str(value) for name, value in fields.items() if value is not None and value != ""}
        query = {name: value for name, value in given.items() if _is_plain(name, value)}
        if private := {name: value for name, value in given.items() if name not in query}:
            query["view"] = self._cipher.encrypt(zlib.compress(json.dumps(private).encode())).decode()
        return mount_prefix(self.request) + path + (f"?{urlencode(query, safe='=')}" if query else "")

    def redirect(self, path: str, /, **fields: object) -> Response:
        """The next page shows a `notice` or an `alert` among the fields at its top."""
        return RedirectResponse(self.link(path, **fields), 303)

    def turn_to(self, path: str, page: "Page", fields: Mapping[str, str]) -> Response:
        """Redirect to the page with these fields or, if they are too long for a URL, answer with it."""
        url = self.link(path, **fields)
        return RedirectResponse(url, 303) if len(url) <= _LONGEST_URL else page(replace(self, form=fields))

    def with_link_opened(self) -> "PageContext":
        query = self.request.query_params
        fields = {name: value for name, value in query.items() if name in _PLAIN_FIELDS}
        try:
            if "view" in query:
                fields |= json.loads(zlib.decompress(self._cipher.decrypt(query["view"].encode())))
        except InvalidToken:
            fields["alert"] = _OTHER_SESSION
        return replace(self, form=fields)

    @cached_property
    def _cipher(self) -> Fernet:
        return Fernet(urlsafe_b64encode(self._mac("view", self.session, None)))

    def _mac(self, *parts: str | None) -> bytes:
        return hmac.digest(self.secret.encode(), ascii(parts).encode(), "sha256")


Page = Callable[[PageContext], Response]


def own_link(request: Request) -> str:
    """The request's path under the console, with the fields that outlast a session."""
    path = request.scope["path"].removeprefix(request.scope.get("root_path", "").rstrip("/"))
    query = urlencode({name: value for name, value in request.query_params.items() if _is_plain(name, value)})
    return f"{path}?{query}" if query else str(path)


def _is_plain(name: str, value: str) -> bool:
    return name in _PLAIN_FIELDS and _PLAIN_VALUE.fullmatch(value) is not None
