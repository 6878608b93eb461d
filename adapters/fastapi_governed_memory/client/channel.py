"""One call over HTTP, and its result or error as the library's."""

import inspect
import json
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from datetime import date, datetime, timedelta
from functools import cache, wraps
from typing import Any, Concatenate, ParamSpec, Self, TypeVar
from urllib.parse import quote

import httpx
from pydantic import TypeAdapter
from pydantic_core import to_jsonable_python

import governed_memory
from fastapi_governed_memory.wire import Problem
from governed_memory import Denied, GovernedMemoryError, InvalidInput, StorageError, Throttled

P = ParamSpec("P")
Result = TypeVar("Result")


@dataclass(frozen=True)
class Channel:
    http: httpx.Client
    url: str
    headers: Mapping[str, str] = field(repr=False)

    def naming(self, names: Mapping[str, str | None]) -> Self:
        given = {header: escaped(name, header) for header, name in names.items() if name is not None}
        return replace(self, headers={**self.headers, **given})

    def get(self, result: type[Result], path: str, /, **query: object) -> Result:
        given = {name: str(value) for name, value in query.items() if value is not None}
        return self._call(result, "GET", path, params=given)

    def post(self, result: type[Result], path: str, /, **body: object) -> Result:
        return self._call(result, "POST", path, content=_encoded(body))

    def put(self, result: type[Result], path: str, /, **body: object) -> Result:
        return self._call(result, "PUT", path, content=_encoded(body))

    def _call(self, result: type[Result], method: str, path: str, **request: Any) -> Result:
        headers = {**self.headers, "Content-Type": "application/json"}
        try:
            response = self.http.request(method, self.url + path, headers=headers, **request)
        except httpx.RequestError as error:
            raise StorageError(
                f"The server did not answer ({type(error).__name__}). Check its URL."
            ) from error
        if response.is_success:
            return _decoded(result, response)
        raise _error(_decoded(Problem, response), response)


def like(
    method: Callable[Concatenate[Any, P], Result],
) -> Callable[[Callable[..., Result]], Callable[Concatenate[Any, P], Result]]:
    """Gives a remote method the library's signature. Its body gets by name what was given, but for None."""
    signature = inspect.signature(method)

    def decorate(send: Callable[..., Result]) -> Callable[Concatenate[Any, P], Result]:
        @wraps(method, assigned=("__name__", "__doc__"))
        def remote(self: Any, /, *args: P.args, **kwargs: P.kwargs) -> Result:
            _, *given = signature.bind(self, *args, **kwargs).arguments.items()
            return send(self, **{name: value for name, value in given if value is not None})

        return remote

    return decorate


def escaped(name: object, argument: str = "An id") -> str:
    """For a header or a segment of a path."""
    if not isinstance(name, str) or not name.strip():
        raise InvalidInput(f"{argument} must be a non-empty string.")
    return quote(name, safe="@:", errors="surrogatepass").replace(".", "%2E")


def _encoded(body: Mapping[str, object]) -> bytes:
    try:
        return json.dumps(body, default=_plain).encode()
    except InvalidInput:
        raise
    except (TypeError, ValueError, RecursionError):
        raise InvalidInput("A value is not JSON: it has a key that is not a string, or no end.") from None


def _plain(value: object) -> object:
    if isinstance(value, datetime) and value.tzinfo is None:
        # Local to the caller, and not to the server.
        return value.astimezone().isoformat()
    if isinstance(value, date | timedelta):
        return to_jsonable_python(value)
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, Iterable) and not isinstance(value, bytes | bytearray):
        return list(value)
    raise InvalidInput(f"A value is not JSON ({type(value).__name__}); convert it to a string.")


def _decoded(result: type[Result], response: httpx.Response) -> Result:
    try:
        value: Result = _adapter(result).validate_python(response.json())  # type: ignore[arg-type]
    except ValueError:
        status = response.status_code
        raise StorageError(
            f"The answer ({status}) is not one that this client knows. Check the URL."
        ) from None
    return value


@cache
def _adapter(result: type[Any]) -> TypeAdapter[Any]:
    return TypeAdapter(result)


def _error(problem: Problem, response: httpx.Response) -> GovernedMemoryError:
    if problem.decision is not None:
        return Denied(problem.decision)
    kind = getattr(governed_memory, problem.error, None)
    if kind is Throttled:
        return Throttled(int(response.headers["Retry-After"]))
    is_known = isinstance(kind, type) and issubclass(kind, GovernedMemoryError)
    error: GovernedMemoryError = (kind if kind and is_known else GovernedMemoryError)(problem.message)
    return error
