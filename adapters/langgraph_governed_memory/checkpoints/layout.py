"""Where a thread's rows sit in `chat.state`, and their bytes. This is a stored format: see the manual."""

import json
import zlib
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Self

import ormsgpack

from governed_memory import FormatError

# What a serializer makes of a value: the name of an encoding, and bytes.
Serialized = tuple[str, bytes]
Namespace = tuple[str, ...]

THREAD: Namespace = ("langgraph",)
RECORD = "checkpoint"

_PLAIN, _DEFLATED = b"\x01", b"\x02"
_DEFLATE_FROM_BYTES = 200


class Place(NamedTuple):
    """One checkpoint of one graph or subgraph."""

    ns: str
    id: str

    @property
    def namespace(self) -> Namespace:
        return (*THREAD, key_of(self.ns, self.id))


class Write(NamedTuple):
    task_path: str
    task_id: str
    position: int
    channel: str
    value: Serialized


@dataclass
class History:
    """What a channel is rebuilt from: a value or a transcript's pointer, then writes, oldest first."""

    seed: Serialized | None = None
    pointer: tuple[str, int] | None = None
    writes: list[Write] = field(default_factory=list)


@dataclass
class Record:
    """A checkpoint without its large values. Stored under these field names.

    Attributes:
        rest: The fields of LangGraph's checkpoint other than values and versions.
        inline: Values too small to be worth a row.
        apart: Channels whose values have rows of their own, by version.
        pointers: The id and head of each transcript channel.
        folded: What deleted ancestors gave to the channels that are rebuilt from history.
    """

    parent: str | None
    run: str | None
    rest: Serialized
    metadata: Serialized
    versions: dict[str, str | int | float]
    inline: dict[str, Serialized] = field(default_factory=dict)
    apart: list[str] = field(default_factory=list)
    pointers: dict[str, tuple[str, int]] = field(default_factory=dict)
    folded: dict[str, History] = field(default_factory=dict)

    @classmethod
    def from_row(cls, row: bytes) -> Self:
        fields = unpack(row)
        folded = {
            channel: History(each["seed"], each["pointer"], [Write(*write) for write in each["writes"]])
            for channel, each in fields.pop("folded").items()
        }
        return cls(**fields, folded=folded)

    def value_keys(self, ns: str) -> dict[str, str]:
        """By channel, the row that holds its value if it has one."""
        return {
            channel: value_key(ns, channel, version)
            for channel, version in self.versions.items()
            if channel not in self.inline and channel not in self.pointers
        }


def key_of(*parts: object) -> str:
    return json.dumps(parts, separators=(",", ":"))


def latest_key(ns: str) -> str:
    return key_of("latest", ns)


def value_key(ns: str, channel: str, version: object) -> str:
    return key_of("value", ns, channel, str(version))


def transcript_key(ns: str, transcript: str) -> str:
    return key_of("transcript", ns, transcript)


def entry_key(ns: str, transcript: str, seq: int) -> str:
    return key_of("entry", ns, transcript, seq)


def place_of(namespace: Namespace) -> Place | None:
    return Place(*json.loads(namespace[-1])) if namespace[:-1] == THREAD else None


def pack(content: object) -> bytes:
    """Compressed here, because the database cannot compress what is encrypted."""
    packed = ormsgpack.packb(content, default=_as_builtin)
    if len(packed) >= _DEFLATE_FROM_BYTES and len(deflated := zlib.compress(packed, 1)) < len(packed):
        return _DEFLATED + deflated
    return _PLAIN + packed


def unpack(row: bytes) -> Any:
    if row[:1] not in (_PLAIN, _DEFLATED):
        raise FormatError("This checkpoint was written by a newer release. Upgrade governed-memory.")
    return ormsgpack.unpackb(zlib.decompress(row[1:]) if row[:1] == _DEFLATED else row[1:])


def _as_builtin(value: object) -> object:
    if isinstance(value, tuple):
        return list(value)
    if isinstance(value, bytearray):
        return bytes(value)
    raise TypeError(f"A checkpoint's row cannot hold a {type(value).__name__}.")
