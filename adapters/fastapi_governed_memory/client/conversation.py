"""`Conversation`, over HTTP."""

import builtins
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, Unpack

from fastapi_governed_memory.client.channel import Channel, like
from fastapi_governed_memory.wire import Found, Page
from governed_memory import Conversation, Decision, Denied, Hit, InvalidInput, Record, Results
from governed_memory.adapting import async_twin
from governed_memory.types import RatedLabel, WriteOptions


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

    @like(Conversation.search)
    def search(self, **given: object) -> Results[Hit]:
        return self._channel.post(Page[Hit], "/records/search", **given).as_results()

    @like(Conversation.get)
    def get(self, **given: object) -> Record | None:
        return self._channel.post(Found, "/records/get", **given).record

    @like(Conversation.list)
    def list(self, **given: object) -> Results[Record]:
        return self._channel.post(Page[Record], "/records/list", **given).as_results()

    @like(Conversation.history)
    def history(self, **given: object) -> Results[Record]:
        return self._channel.post(Page[Record], "/records/history", **given).as_results()

    @like(Conversation.delete)
    def delete(self, **given: object) -> Decision:
        return self._channel.post(Decision, "/records/delete", **given)

    @like(Conversation.observe)
    def observe(self, **given: object) -> RatedLabel:
        return self._channel.post(RatedLabel, "/conversation/observe", **given)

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
