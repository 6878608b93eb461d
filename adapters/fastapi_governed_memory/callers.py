"""Who is calling: the credential says it, and the headers choose within what that grants."""

from contextvars import Context
from dataclasses import dataclass
from typing import Unpack

from starlette.datastructures import Headers
from starlette.requests import Request

from fastapi_governed_memory.oidc import OIDC
from fastapi_governed_memory.parsing import header
from fastapi_governed_memory.wire import CONVERSATION, PURPOSE, USER
from governed_memory import (
    Admin,
    Conversation,
    GovernedMemory,
    IdentityError,
    InvalidInput,
    Principal,
    SignInThrottle,
)
from governed_memory.types import AdmitOptions, Grant

_ADAPTER = "fastapi"


@dataclass(frozen=True)
class Caller:
    memory: GovernedMemory
    grant: Grant
    headers: Headers

    def conversation(self, **asked: Unpack[AdmitOptions]) -> Conversation:
        """The one that the request names, or else one for this call alone."""
        principal, id = self._admitted(asked), header(self.headers, CONVERSATION)
        if id is not None and not id.strip():
            raise InvalidInput(f"The header {CONVERSATION} is blank. Give an id, or leave it out.")
        # In an empty context: a conversation that is current in a surrounding app must not become the caller.
        return Context().run(self.memory.current_conversation, principal, thread=id, adapter=_ADAPTER)

    def named_conversation(self) -> Conversation:
        """For calls that would mislead in a new conversation, which has seen nothing and is never resumed."""
        if CONVERSATION not in self.headers:
            raise InvalidInput(f"This call is about a conversation. Name one in the header {CONVERSATION}.")
        return self.conversation()

    def admin(self) -> Admin:
        return self.memory.admin(self._admitted({"administering": True}))

    def source(self, claimed: str | None) -> str:
        return self.grant.default_source if claimed is None else claimed

    def _admitted(self, asked: AdmitOptions) -> Principal:
        asked["user"], asked["purpose"] = header(self.headers, USER), header(self.headers, PURPOSE)
        return self.memory.admit(self.grant, **asked)


@dataclass(frozen=True)
class SignIn:
    memory: GovernedMemory
    oidc: OIDC | None
    throttle: SignInThrottle

    def caller(self, request: Request) -> Caller:
        if (secret := bearer_in(request)) is None:
            raise IdentityError("Send one header Authorization: Bearer KEY, with an API key or a token.")
        # An API key has no dots.
        check = self.oidc._authenticate if self.oidc and "." in secret else self.memory.authenticate
        grant = self.throttle.attempt(request.client.host if request.client else "", secret, check)
        return Caller(self.memory, grant, request.headers)


def bearer_in(request: Request) -> str | None:
    match " ".join(request.headers.getlist("authorization")).split():
        case [scheme, secret] if scheme.lower() == "bearer":
            return secret
    return None
