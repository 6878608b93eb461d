"""Reaching Chroma: in this process, at a server's URL, or through the application's client."""

from contextlib import suppress
from inspect import iscoroutinefunction
from typing import Any
from urllib.parse import SplitResult, unquote, urlsplit

from governed_memory.errors import InvalidInput
from governed_memory.ledger.forks import PerProcess

_EXPECTED = (
    'chroma= takes a server\'s URL with no query, such as "http://127.0.0.1:8000", or a Chroma client that '
    "is not async."
)
_IN_PROCESS = "chromadb.api.rust.RustBindingsAPI"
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

        server = _server(url) if url else None
        where: dict[str, Any] = {"chroma_api_impl": _IN_PROCESS}
        if server:
            where = {
                "chroma_api_impl": "chromadb.api.fastapi.FastAPI",
                # Without its password, since httpx logs each request's URL.
                "chroma_server_host": f"{server.scheme}://{server.netloc.rpartition('@')[2]}{server.path}",
                "chroma_server_ssl_enabled": server.scheme == "https",
                "chroma_server_http_port": 0,  # Required, though a URL's own is used.
            }
        # What is not given here comes from the environment and from .env.
        self._system = System(
            Settings(anonymized_telemetry=False, chroma_otel_granularity=None, is_persistent=False, **where)
        )
        self._api = self._system.instance(ServerAPI)  # type: ignore[type-abstract]
        self._system.start()
        self._session: Any = None
        if server:
            self._session = self._api._session  # type: ignore[attr-defined]
            self._session.timeout = timeout
            if server.username or server.password:
                self._session.auth = unquote(server.username or ""), unquote(server.password or "")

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
        if self._session:
            self._session.close()


def checked_target(target: object) -> object:
    if isinstance(target, str):
        _server(target)
    elif target is not None:
        create = getattr(target, "get_or_create_collection", None)
        if create is None or iscoroutinefunction(create):
            raise InvalidInput(_EXPECTED)
    return target


def outlives_process(target: object) -> bool:
    """Whether the Chroma is a server or a folder, and not just in this process's memory."""
    if target is None or not hasattr(target, "get_settings"):
        return target is not None
    settings = target.get_settings()
    return bool(settings.is_persistent or settings.chroma_api_impl != _IN_PROCESS)


def _server(url: str) -> SplitResult:
    # Raised for a bad address or port.
    with suppress(ValueError):
        parts = urlsplit(url.strip().rstrip("/"))
        # Chroma would ignore a query, and so use another tenant or database than was meant.
        if parts.scheme in ("http", "https") and parts.hostname and parts.port != 0 and not parts.query:
            return parts
    raise InvalidInput(_EXPECTED)


def can_reach(target: object, *, is_inherited: bool) -> bool:
    """Whether this process can use the Chroma. After a fork, a native one waits for lost threads."""
    if target is None:
        return not _started_here.inherited()
    return isinstance(target, str) or not is_inherited
