"""`Conversation`, over HTTP."""

import builtins
from collections.abc import Iterable, Iterator, Mapping, Sequence
from datetime import date
from typing import Any, TypedDict, Unpack

from fastapi_governed_memory.client.channel import Channel
from fastapi_governed_memory.wire import Found, Page
from governed_memory import Decision, Denied, Hit, InvalidInput, Record, Results
from governed_memory.adapting import async_twin
from governed_memory.types import RatedLabel, WriteOptions

Names = str | Sequence[str]


class _ReadOptions(TypedDict, total=False):
    filter: Mapping[str, Any] | None
    namespace: Names | None
    audience: Names | None
    offset: int
    include_untrusted: bool
    renew: bool


class _SearchOptions(_ReadOptions, total=False):
    min_score: float | None
    diversity: float
    fetch_k: int
    as_of: date | str | None
    include_history: bool


class _Key(TypedDict, total=False):
    key: str | None
    namespace: Names | None
    audience: str | None


class RemoteConversation:
    """Get one from `Client.conversation`. Each method is that of `Conversation`."""

    def __init__(self, channel: Channel, id: str) -> None:
        self._channel = channel
        self.id = id

    @property
    def label(self) -> RatedLabel:
        return self._channel.get(RatedLabel, "/conversation/label")

    def write(self, text: str, **options: Unpack[WriteOptions]) -> Record:
        return self._channel.post(Record, "/records", text=text, **options)

    def write_many(
        self, items: Iterable[str | Mapping[str, Any]], **options: Unpack[WriteOptions]
    ) -> builtins.list[Record]:
        if isinstance(items, str | bytes | Mapping):
            raise InvalidInput(f"items must be a list, not one {type(items).__name__}.")
        # Once, since an option may be an iterator that the first item would use up.
        shared = {name: [*value] if isinstance(value, Iterator) else value for name, value in options.items()}
        owns = (item if isinstance(item, Mapping) else {"text": item} for item in items)
        batch = [shared | {name: value for name, value in own.items() if value is not None} for own in owns]
        return self._channel.post(builtins.list[Record], "/records/batch", items=batch)

    def search(self, query: str, k: int = 5, **options: Unpack[_SearchOptions]) -> Results[Hit]:
        return self._channel.post(Page[Hit], "/records/search", query=query, k=k, **options).as_results()

    def get(
        self,
        id: str | None = None,
        *,
        include_untrusted: bool = False,
        renew: bool = False,
        **key: Unpack[_Key],
    ) -> Record | None:
        return self._channel.post(
            Found, "/records/get", id=id, include_untrusted=include_untrusted, renew=renew, **key
        ).record

    def list(
        self, *, limit: int | None = None, newest_first: bool = False, **options: Unpack[_ReadOptions]
    ) -> Results[Record]:
        return self._channel.post(
            Page[Record], "/records/list", limit=limit, newest_first=newest_first, **options
        ).as_results()

    def history(
        self, id: str | None = None, *, include_untrusted: bool = False, **key: Unpack[_Key]
    ) -> Results[Record]:
        return self._channel.post(
            Page[Record], "/records/history", id=id, include_untrusted=include_untrusted, **key
        ).as_results()

    def delete(
        self, id: str | None = None, *, source: str | None = None, hold: bool = False, **key: Unpack[_Key]
    ) -> Decision:
        return self._channel.post(Decision, "/records/delete", id=id, source=source, hold=hold, **key)

    def observe(
        self,
        source: str | None = None,
        *,
        ref: str | None = None,
        tool: str | None = None,
        text: str | None = None,
    ) -> RatedLabel:
        return self._channel.post(
            RatedLabel, "/conversation/observe", source=source, ref=ref, tool=tool, text=text
        )

    def authorize(self, action: str, arguments: Mapping[str, Any] | None = None) -> Decision:
        try:
            return self._channel.post(Decision, "/conversation/authorize", action=action, arguments=arguments)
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
