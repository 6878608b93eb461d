"""A channel's value as bytes. A list of LangChain's messages has a quicker encoding than the serializer's."""

from typing import Any

import ormsgpack
from langchain_core.messages import AIMessage, BaseMessage, HumanMessage, SystemMessage, ToolMessage
from langgraph.checkpoint.serde.base import SerializerProtocol
from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer

from langgraph_governed_memory.rows import Serialized

_MESSAGES = "messages"
_TYPES: dict[type[BaseMessage], str] = {
    AIMessage: "ai",
    HumanMessage: "human",
    SystemMessage: "system",
    ToolMessage: "tool",
}
_CLASSES = {name: kind for kind, name in _TYPES.items()}
# With these, `packb` raises on anything but exact built-in types.
_PLAIN_ONLY = (
    ormsgpack.OPT_PASSTHROUGH_DATACLASS
    | ormsgpack.OPT_PASSTHROUGH_DATETIME
    | ormsgpack.OPT_PASSTHROUGH_ENUM
    | ormsgpack.OPT_PASSTHROUGH_SUBCLASS
    | ormsgpack.OPT_PASSTHROUGH_UUID
)


def dump(serde: SerializerProtocol, value: Any) -> Serialized:
    """Each message is stored as its fields or, if those are not plain data, as the serializer's value."""
    is_list = type(serde) is JsonPlusSerializer and type(value) is list
    if not (is_list and value and isinstance(value[0], BaseMessage)):
        return serde.dumps_typed(value)
    items = [vars(each) if _is_ordinary(each) else serde.dumps_typed(each) for each in value]
    if (packed := _plain(items)) is None:
        pairs = zip(items, value, strict=True)
        packed = ormsgpack.packb([item if _plain(item) else serde.dumps_typed(each) for item, each in pairs])
    return _MESSAGES, packed


def load(serde: SerializerProtocol, value: Serialized) -> Any:
    encoding, content = value
    if encoding != _MESSAGES:
        return serde.loads_typed((encoding, content))
    items = ormsgpack.unpackb(content)
    return [_message(each) if isinstance(each, dict) else serde.loads_typed(tuple(each)) for each in items]


def _is_ordinary(item: Any) -> bool:
    return type(item) in _TYPES and item.type == _TYPES[type(item)] and not item.__pydantic_extra__


def _plain(content: object) -> bytes | None:
    try:
        return ormsgpack.packb(content, option=_PLAIN_ONLY)
    except ormsgpack.MsgpackEncodeError:
        return None


def _message(fields: dict[str, Any]) -> BaseMessage:
    kind = _CLASSES[fields["type"]]
    try:
        return kind(**fields)
    except (ValueError, TypeError, KeyError, AttributeError):
        # It was edited in place into something that its class refuses. LangGraph's serializer keeps it too.
        return kind.model_construct(**fields)
