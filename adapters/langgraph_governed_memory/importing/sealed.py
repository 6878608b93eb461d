"""Reading a saver's checkpoints without building the objects in them, which could run any code."""

import copy
from typing import Any

import ormsgpack
from langgraph.checkpoint.base import BaseCheckpointSaver
from langgraph.checkpoint.serde.encrypted import EncryptedSerializer
from langgraph.checkpoint.serde.jsonplus import EXT_TRANSCRIPT_REF, JsonPlusSerializer
from langgraph.checkpoint.serde.types import _TranscriptRef

from governed_memory import InvalidInput


class Sealed(JsonPlusSerializer):
    """Objects stay the bytes that they were, and are written back as those. The graph rebuilds its own."""

    def __init__(self) -> None:
        super().__init__(allowed_msgpack_modules=None, __unpack_ext_hook__=_left_sealed)

    def loads_typed(self, data: tuple[str, bytes]) -> Any:
        try:
            return super().loads_typed(data)
        except NotImplementedError:
            raise InvalidInput(
                "A checkpoint is pickled, in a serializer's own format, or encrypted with no cipher at hand."
            ) from None


def sealed(old: BaseCheckpointSaver[Any]) -> BaseCheckpointSaver[Any]:
    """The same saver with that serializer. `old` keeps its own."""
    twin = copy.copy(old)
    twin.serde = (
        EncryptedSerializer(old.serde.cipher, Sealed())
        if isinstance(old.serde, EncryptedSerializer)
        else Sealed()
    )
    return twin


def _left_sealed(code: int, data: bytes) -> object:
    if code == EXT_TRANSCRIPT_REF:
        return _TranscriptRef(*ormsgpack.unpackb(data))
    return ormsgpack.Ext(code, data)
