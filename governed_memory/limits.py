"""Input past these is refused before any work is done."""

from collections import deque
from collections.abc import Collection, Mapping
from dataclasses import fields, is_dataclass

from pydantic import BaseModel

from governed_memory.errors import InvalidInput

MAX_TEXT_CHARS = 1_000_000
MAX_METADATA_CHARS = 1_000_000
MAX_NAME_CHARS = 4_096
# PostgreSQL indexes a tenant's name as it is, in at most about 2,700 bytes.
MAX_TENANT_CHARS = 512
MAX_NAMES = 1_000
MAX_NESTING = 64
MAX_BATCH = 100_000
MAX_K = 10_000
MAX_HOPS = 5
MAX_STATE_BYTES = 256 * 2**20
MAX_QUERY_TERMS = 256
# Of what one conversation has seen. More is not refused, but no value vouches for an action after it.
MAX_EVIDENCE_BYTES = 16 * 2**20
# Of an action's arguments, a tool's result or an observed text.
MAX_CONTENT_CHARS = 32_000_000
MAX_CONTENT_VALUES = 1_000_000
MAX_CONTENT_NESTING = 200
# Each key of a filter is a test of every record, while a list of values is one look-up.
MAX_FILTER_KEYS = 1_000
MAX_FILTER_VALUES = 100_000


def check_size(content: object, argument: str) -> None:
    """Refuse content past the limits. A part counts each time that it occurs, as when written out."""
    _count([content], argument, [0, 0], set())


def _count(items: Collection[object], argument: str, totals: list[int], parents: set[int]) -> None:
    """Add to `totals`, which are of values and of characters."""
    totals[0] += len(items)
    if totals[0] > MAX_CONTENT_VALUES:
        raise InvalidInput(f"{argument} is over the limit of {MAX_CONTENT_VALUES:,} values; trim it.")
    if len(parents) > MAX_CONTENT_NESTING:
        raise InvalidInput(f"{argument} is nested past the limit of {MAX_CONTENT_NESTING} levels.")
    for item in items:
        if isinstance(item, str | bytes | bytearray):
            totals[1] += len(item)
        elif id(item) not in parents and (parts := _parts(item)):
            parents.add(id(item))
            _count(parts, argument, totals, parents)
            parents.remove(id(item))
    if totals[1] > MAX_CONTENT_CHARS:
        raise InvalidInput(f"{argument} is over the limit of {MAX_CONTENT_CHARS:,} characters; trim it.")


def _parts(value: object) -> Collection[object]:
    if isinstance(value, list | tuple | set | frozenset | deque):
        return value
    if isinstance(value, Mapping):
        return [*value, *value.values()]
    if isinstance(value, BaseModel):
        return [item for _, item in value]
    if is_dataclass(value) and not isinstance(value, type):
        return [getattr(value, field.name, None) for field in fields(value)]
    return ()
