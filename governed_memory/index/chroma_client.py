"""Reaching Chroma: in this process, at a server's URL, or through the application's client."""

from typing import Any
from urllib.parse import urlsplit

from governed_memory.errors import InvalidInput
from governed_memory.ledger.forks import PerProcess

_started_here = PerProcess(object)


class Client:
    """A client of our own, for a server's URL or a Chroma in this process.

    `EphemeralClient` is one for the process, and refuses a second set of settings. `HttpClient` waits
    for ever on a server that hangs.
    """

    def __init__(self, url: str | None, timeout: float) -> None:
        if not url:
            _started_here.get()
        from chromadb.api import ServerAPI
        from chromadb.config import Settings, System

        where: dict[str, Any] = {"chroma_api_impl": "chromadb.api.rust.RustBindingsAPI"}
        if url:
            where = {
                "chroma_api_impl": "chromadb.api.fastapi.FastAPI",
                "chroma_server_host": url.rstrip("/"),
                "chroma_server_ssl_enabled": urlsplit(url).scheme == "https",
                "chroma_server_http_port": 0,  # Required, though a URL's own is used.
            }
        self._system = System(Settings(anonymized_telemetry=False, is_persistent=False, **where))
        self._api = self._system.instance(ServerAPI)  # type: ignore[type-abstract]
        self._system.start()
        if url:
            self._api._session.timeout = timeout  # type: ignore[attr-defined]

    def get_or_create_collection(self, name: str, metadata: dict[str, Any], embedding_function: None) -> Any:
        from chromadb.api.models.Collection import Collection

        model = self._api.get_or_create_collection(name, metadata=metadata)
        return Collection(self._api, model, embedding_function=embedding_function)

    def get_collection(self, name: str, embedding_function: None) -> Any:
        from chromadb.api.models.Collection import Collection

        return Collection(self._api, self._api.get_collection(name), embedding_function=embedding_function)

    def delete_collection(self, name: str) -> None:
        self._api.delete_collection(name)

    def close(self) -> None:
        self._system.stop()


def checked_target(target: object) -> object:
    if target is None or hasattr(target, "get_or_create_collection"):
        return target
    if isinstance(target, str) and urlsplit(target).scheme in ("http", "https") and urlsplit(target).hostname:
        return target
    raise InvalidInput('chroma= takes a server\'s URL, such as "http://127.0.0.1:8000", or a Chroma client.')


def can_reach(target: object, *, is_inherited: bool) -> bool:
    """Chroma's native threads stay behind in a fork, and even a new Chroma in the child waits for them."""
    if target is None:
        return not _started_here.inherited()
    return isinstance(target, str) or not is_inherited
