"""One request by someone who is signed in. It is all that a page is given."""

import hmac
from collections.abc import Mapping
from contextvars import Context
from dataclasses import dataclass
from functools import cached_property

from starlette.requests import Request
from starlette.responses import Response

from fastapi_governed_memory.console.rendering import redirect, render
from governed_memory import Admin, Conversation, GovernedMemory, InvalidInput, Principal
from governed_memory.types import Grant

PAGE = 25
_MOST_DIGITS = 15


@dataclass(frozen=True, repr=False)
class Visit:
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
        """Goes in every form. Only the key's holder can work it out, and every process can."""
        return self._keyed("csrf")

    @property
    def id(self) -> str:
        return str(self.request.path_params["id"])

    def conversation(self, reader: Principal) -> Conversation:
        """Always the same one for a key, user and purpose, so that browsing does not swamp lineages."""
        thread = f"console-{self._keyed(reader.user, reader.purpose)[:12]}"
        # In an empty context, or it would join whichever conversation a host application has made current.
        return Context().run(self.memory.current_conversation, reader, thread=thread, adapter="console")

    def field(self, name: str) -> str:
        return self.form.get(name, "")

    def name(self, field: str) -> str | None:
        """Exactly as typed, since " jane" is not "jane"; None if it is blank."""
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

    def page(self, template: str, status: int = 200, /, **context: object) -> Response:
        return render(self.request, template, status, visit=self, page_size=PAGE, **context)

    def redirect(self, path: str) -> Response:
        return redirect(self.request, path)

    def _keyed(self, *parts: str | None) -> str:
        return hmac.new(self.secret.encode(), ascii(parts).encode(), "sha256").hexdigest()
