"""A Python client, with the library's method names, results and errors."""

import uuid
from typing import Self

import httpx

from fastapi_governed_memory.client.admin import RemoteAdmin
from fastapi_governed_memory.client.channel import Channel
from fastapi_governed_memory.client.conversation import RemoteConversation
from fastapi_governed_memory.wire import CONVERSATION, PURPOSE, USER
from governed_memory import IdentityError, InvalidInput

__all__ = ["Client", "RemoteAdmin", "RemoteConversation"]

_TIMEOUT_SECONDS = 120


class Client:
    """One object serves any number of threads.

    Args:
        url: Where the app is served or mounted, without /v1.
        key: An API key's secret, or an OIDC token.
        http: Your own client, for its timeouts, certificates or transport. It stays yours to close.
    """

    def __init__(self, url: str, key: str, *, http: httpx.Client | None = None) -> None:
        url, key = _as_pasted(url), _as_pasted(key)
        if not _is_http(url):
            raise InvalidInput("url must be the server's address, such as http://127.0.0.1:8000.")
        # httpx's error about a bad header would quote the secret.
        if not (key and key.isascii() and key.isprintable()):
            raise IdentityError("key must be an API key's secret or a token, on one line.")
        self._http, self._owns_http = http or httpx.Client(timeout=_TIMEOUT_SECONDS), http is None
        self._channel = Channel(self._http, f"{url.rstrip('/')}/v1", {"Authorization": f"Bearer {key}"})

    def conversation(
        self, id: str | None = None, *, user: str | None = None, purpose: str | None = None
    ) -> RemoteConversation:
        """Open a conversation, or start one. `user` and `purpose` choose, if the key allows several."""
        id = str(uuid.uuid4()) if id is None else id
        return RemoteConversation(self._channel.naming({CONVERSATION: id, USER: user, PURPOSE: purpose}), id)

    def admin(self, *, user: str | None = None) -> RemoteAdmin:
        return RemoteAdmin(self._channel.naming({USER: user}))

    def close(self) -> None:
        if self._owns_http:
            self._http.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def _as_pasted(text: object) -> str:
    return text.removeprefix("\ufeff").strip() if isinstance(text, str) else ""


def _is_http(url: str) -> bool:
    try:
        return httpx.URL(url).scheme in ("http", "https")
    except httpx.InvalidURL:
        return False
