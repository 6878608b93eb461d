"""A Python client, with the library's method names, results and errors."""

import builtins
import inspect
import json
import os
import uuid
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from datetime import date, datetime, timedelta
from functools import cache, wraps
from pathlib import Path
from typing import Any, Concatenate, ParamSpec, Self, TypeVar, Unpack
from urllib.parse import quote

import httpx
from pydantic import TypeAdapter
from pydantic_core import to_jsonable_python

import governed_memory
from fastapi_governed_memory.wire import (
    CONVERSATION,
    MOST_EVENTS,
    PURPOSE,
    USER,
    Counted,
    Found,
    Page,
    Problem,
)
from governed_memory import (
    Admin,
    Conversation,
    Decision,
    Denied,
    GovernedMemoryError,
    Hit,
    IdentityError,
    InvalidInput,
    Policy,
    Record,
    Results,
    Review,
    StorageError,
    Throttled,
    load_policy,
)
from governed_memory.adapting import async_twin
from governed_memory.types import (
    ErasurePlan,
    Event,
    Explanation,
    Lineage,
    Listing,
    PolicyVersion,
    Quarantine,
    RatedLabel,
    Receipt,
    Verification,
    WriteOptions,
)

P = ParamSpec("P")
Result = TypeVar("Result")
_TIMEOUT_SECONDS = 120


@dataclass(frozen=True)
class Transport:
    """Makes calls over HTTP, and gives their results and errors as the library's."""

    http: httpx.Client
    url: str
    headers: Mapping[str, str] = field(repr=False)

    def with_headers(self, names: Mapping[str, str | None]) -> Self:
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


def with_signature_of(
    method: Callable[Concatenate[Any, P], Result],
) -> Callable[[Callable[..., Result]], Callable[Concatenate[Any, P], Result]]:
    """Give a remote method the library's signature. It receives by name each argument that is not None."""
    signature = inspect.signature(method)

    def decorate(send: Callable[..., Result]) -> Callable[Concatenate[Any, P], Result]:
        @wraps(method, assigned=("__name__", "__doc__"))
        def remote(self: Any, /, *args: P.args, **kwargs: P.kwargs) -> Result:
            _, *given = signature.bind(self, *args, **kwargs).arguments.items()
            return send(self, **{name: value for name, value in given if value is not None})

        return remote

    return decorate


def escaped(name: object, argument: str = "An id") -> str:
    """Percent-encode a name for a header or a segment of a path."""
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
    """Parse a response. A `Decision` in it is the server's: the client makes none of its own."""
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


class RemoteConversation:
    """Get one from `Client.conversation`. Each method is that of `Conversation`."""

    def __init__(self, transport: Transport, id: str) -> None:
        self._transport = transport
        self.id = id

    @property
    def label(self) -> RatedLabel:
        return self._transport.get(RatedLabel, "/conversation/label")

    def write(self, text: str, **options: Unpack[WriteOptions]) -> Record:
        return self._transport.post(Record, "/records", text=text, **options)

    def write_many(
        self, items: Iterable[str | Mapping[str, Any]], **options: Unpack[WriteOptions]
    ) -> builtins.list[Record]:
        if isinstance(items, str | bytes | Mapping):
            raise InvalidInput(f"items must be a list, not one {type(items).__name__}.")
        # Once, since an option may be an iterator that the first item would use up.
        shared = {name: [*value] if isinstance(value, Iterator) else value for name, value in options.items()}
        owns = (item if isinstance(item, Mapping) else {"text": item} for item in items)
        batch = [shared | {name: value for name, value in own.items() if value is not None} for own in owns]
        return self._transport.post(builtins.list[Record], "/records/batch", items=batch)

    @with_signature_of(Conversation.search)
    def search(self, **given: object) -> Results[Hit]:
        return self._transport.post(Page[Hit], "/records/search", **given).as_results()

    @with_signature_of(Conversation.get)
    def get(self, **given: object) -> Record | None:
        return self._transport.post(Found, "/records/get", **given).record

    @with_signature_of(Conversation.list)
    def list(self, **given: object) -> Results[Record]:
        return self._transport.post(Page[Record], "/records/list", **given).as_results()

    @with_signature_of(Conversation.history)
    def history(self, **given: object) -> Results[Record]:
        return self._transport.post(Page[Record], "/records/history", **given).as_results()

    @with_signature_of(Conversation.delete)
    def delete(self, **given: object) -> Decision:
        return self._transport.post(Decision, "/records/delete", **given)

    @with_signature_of(Conversation.observe)
    def observe(self, **given: object) -> RatedLabel:
        return self._transport.post(RatedLabel, "/conversation/observe", **given)

    def authorize(self, action: str, arguments: Mapping[str, Any] | None = None) -> Decision:
        try:
            return self._transport.post(
                Decision, "/conversation/authorize", action=action, arguments=arguments
            )
        except Denied as denied:
            return denied.decision

    awrite = async_twin(write)
    awrite_many = async_twin(write_many)
    asearch = async_twin(search)
    aget = async_twin(get)
    alist = async_twin(list)
    ahistory = async_twin(history)
    adelete = async_twin(delete)
    aobserve = async_twin(observe)
    aauthorize = async_twin(authorize)


class RemoteAdmin:
    """Get one from `Client.admin`. Each method is that of `Admin`."""

    def __init__(self, transport: Transport) -> None:
        self._transport = transport

    @with_signature_of(Admin.reviews)
    def reviews(self, **wanted: object) -> Listing[Review]:
        return self._transport.post(Counted[Review], "/reviews/search", **wanted).as_listing()

    def review(self, review_id: str) -> Review:
        return self._transport.get(Review, f"/reviews/{escaped(review_id)}")

    def approve(self, review_id: str, note: str | None = None) -> Review:
        return self._transport.post(Review, f"/reviews/{escaped(review_id)}/approve", note=note)

    def reject(self, review_id: str, note: str | None = None) -> Review:
        return self._transport.post(Review, f"/reviews/{escaped(review_id)}/reject", note=note)

    @with_signature_of(Admin.records)
    def records(self, **sought: object) -> Listing[Record]:
        return self._transport.post(Counted[Record], "/records/inspect", **sought).as_listing()

    def quarantines(self, *, limit: int | None = None, offset: int = 0) -> Listing[Quarantine]:
        return self._transport.get(
            Counted[Quarantine], "/quarantines", limit=limit, offset=offset
        ).as_listing()

    def lineage(self, record_id: str) -> Lineage:
        return self._transport.get(Lineage, f"/records/{escaped(record_id)}/lineage")

    def quarantine(self, record_id: str, reason: str | None = None, *, cascade: bool = True) -> Lineage:
        path = f"/records/{escaped(record_id)}/quarantine"
        return self._transport.post(Lineage, path, reason=reason, cascade=cascade)

    def release(self, record_id: str) -> Lineage:
        return self._transport.post(Lineage, f"/records/{escaped(record_id)}/release")

    def endorse(self, record_id: str) -> Record:
        return self._transport.post(Record, f"/records/{escaped(record_id)}/endorse")

    @with_signature_of(Admin.plan_erasure)
    def plan_erasure(self, **selector: object) -> ErasurePlan:
        return self._transport.post(ErasurePlan, "/erasures/plan", **selector)

    def erasure_plan(self, plan_id: str) -> ErasurePlan:
        return self._transport.get(ErasurePlan, f"/erasures/plans/{escaped(plan_id)}")

    @with_signature_of(Admin.erase)
    def erase(self, **erasure: object) -> Receipt:
        return self._transport.post(Receipt, "/erasures", **erasure)

    def receipts(self) -> list[Receipt]:
        return self._transport.get(list[Receipt], "/erasures")

    def forget_chroma(self, chroma_id: str) -> None:
        self._transport.post(type(None), "/erasures/forget-chroma", chroma_id=chroma_id)

    def export(self, subject: str, *, release: Iterable[str] = ()) -> dict[str, Any]:
        ids = [release] if isinstance(release, str) else list(release)
        return self._transport.post(dict[str, Any], "/export", subject=subject, release=ids)

    def events(
        self,
        *,
        after: int = 0,
        before: int | None = None,
        limit: int | None = None,
        last: int | None = None,
        user: str | None = None,
        verdict: str | None = None,
        call: str | None = None,
        since: date | str | None = None,
        until: date | str | None = None,
    ) -> list[Event]:
        found: list[Event] = []
        filters = {
            "before": before,
            "user": user,
            "verdict": verdict,
            "call": call,
            "since": since,
            "until": until,
        }
        while True:
            wanted = MOST_EVENTS if limit is None else min(limit - len(found), MOST_EVENTS)
            page = self._transport.post(
                list[Event], "/audit/events/search", after=after, limit=wanted, last=last, **filters
            )
            found += page
            if len(page) < MOST_EVENTS:
                return found
            after, last = page[-1].seq, None

    def explain(self, event: int) -> Explanation:
        return self._transport.get(Explanation, f"/audit/events/{escaped(str(event))}/explanation")

    def verify(self, *, head: Mapping[str, Any] | None = None) -> Verification:
        return self._transport.post(Verification, "/audit/verify", head=head)

    def head(self) -> dict[str, Any]:
        return self._transport.get(dict[str, Any], "/audit/head")

    def public_key(self) -> str:
        return self._transport.get(str, "/audit/public-key")

    def policy(self) -> Policy:
        return self._transport.get(Policy, "/policy")

    def set_policy(
        self,
        policy: Policy | Mapping[str, Any] | str | os.PathLike[str] | None,
        *,
        toml: str | None = None,
        note: str | None = None,
        if_version: int | None = None,
    ) -> Policy:
        """A path is that of a file on this side."""
        stated = (
            None if policy is None else load_policy(policy).model_dump(mode="json", exclude_defaults=True)
        )
        if toml is None and isinstance(policy, str | os.PathLike):
            toml = Path(policy).read_text(encoding="utf-8-sig")
        return self._transport.put(
            Policy, "/policy", policy=stated, toml=toml, note=note, if_version=if_version
        )

    def policy_history(self) -> list[PolicyVersion]:
        return self._transport.get(list[PolicyVersion], "/policy/history")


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
        self._transport = Transport(self._http, f"{url.rstrip('/')}/v1", {"Authorization": f"Bearer {key}"})

    def conversation(
        self, id: str | None = None, *, user: str | None = None, purpose: str | None = None
    ) -> RemoteConversation:
        """Open a conversation, or start one. `user` and `purpose` choose, if the key allows several."""
        id = str(uuid.uuid4()) if id is None else id
        return RemoteConversation(
            self._transport.with_headers({CONVERSATION: id, USER: user, PURPOSE: purpose}), id
        )

    def admin(self, *, user: str | None = None) -> RemoteAdmin:
        return RemoteAdmin(self._transport.with_headers({USER: user}))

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
