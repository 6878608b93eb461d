"""Where a conversation saw each value, and which values it passed to tools.

The functions here turn what happens into notes. The ledger appends each note to the log of its channel,
and `Evidence` answers the action gate's questions from those logs.
"""

import json
import re
import string
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from enum import StrEnum
from fnmatch import fnmatchcase
from functools import cached_property
from math import inf
from typing import NamedTuple

from governed_memory.kernel.decisions import Sighting
from governed_memory.kernel.policy import READS, TOOL_PREFIX, Policy, is_among
from governed_memory.kernel.tool_kinds import ToolKind
from governed_memory.kernel.values import (
    BOUNDARY,
    Scalar,
    as_text,
    identifiers,
    is_plain_name,
    phrase,
    tokens,
    values_in,
)

# Stands for values that could not be kept. `not_from` finds it in every argument.
UNKNOWN = BOUNDARY

# A log is a run of notes. Each is _NOTE, the number of its event, _BODY, and its values between _FIELDs.
_NOTE, _BODY, _FIELD = b"\x1d", b"\x1c", b"\x1e"
_HEADER = re.compile(rb"\x1d\d+\x1c")
_SEPARATORS = (string.punctuation + string.whitespace).encode() + BOUNDARY + _FIELD
# Shorter values turn up by chance inside other words, or across them.
_FOUND_INSIDE_WORDS, _FOUND_ACROSS_WORDS = 4, 7
_SCANS_BEFORE_INDEXING = 32
# Most look-ups use an index. The rest scan, and this bound keeps their time from growing with the square.
_MOST_BYTES_SCANNED = 2**30


class Way(StrEnum):
    """How values came to be in a log."""

    GIVEN = "given"  # typed by the user, or observed from a source with no tool between
    RETURNED = "returned"  # in a tool's result
    RECALLED = "recalled"  # carried by a record
    UNVOUCHED = "unvouched"  # seen, but in an error, flagged text or the like
    PASSED = "passed"  # sent to a tool while the conversation was tainted


class Channel(NamedTuple):
    way: Way
    source: str
    tool: str | None = None


@dataclass(frozen=True)
class Note:
    """Values, as phrases, that came through one channel at one time."""

    channel: Channel
    phrases: tuple[bytes, ...]

    @cached_property
    def body(self) -> bytes:
        return _FIELD.join([_BODY, *self.phrases, b""])

    def entry(self, seq: int) -> bytes:
        """What is appended to the channel's log, for the audit event `seq`."""
        return b"%s%d%s" % (_NOTE, seq, self.body)


def notes_of_content(
    policy: Policy, source: str, tool: str | None, content: object, *, vouches: bool, flagged: bool = False
) -> list[Note]:
    """The notes for a text or JSON data that the conversation saw from `source`, perhaps through `tool`."""
    if source == READS:
        # It is made of records, whose pairs were noted when they were read.
        return []
    fields = policy.tool_fields(tool) if tool else {}
    if content is None:
        # The model saw something that nobody noted, so any value could be a copy of it.
        secret = sorted(each for each in {source, *fields.values()} if is_among(each, policy.secret_sources))
        return [Note(Channel(Way.UNVOUCHED, each, tool), (UNKNOWN,)) for each in secret]
    data = _parsed(content) if isinstance(content, str) else content
    way = Way.UNVOUCHED if flagged or not vouches else Way.RETURNED if tool else Way.GIVEN
    found: dict[Channel, dict[str, None]] = defaultdict(dict)
    for value, vouching, others in _sourced_values(data, source, fields):
        if vouching:
            found[Channel(way, vouching, tool)][value] = None
        for other in others:
            found[Channel(Way.UNVOUCHED, other, tool)][value] = None
    return [Note(channel, tuple(map(phrase, values))) for channel, values in found.items()]


def notes_of_call(policy: Policy, tool: str, arguments: Mapping[str, object]) -> list[Note]:
    """The notes for what a tainted conversation passes to a tool."""
    phrases = tuple(phrase(value) for _, value in values_in(arguments))
    channel = Channel(Way.PASSED, policy.source_behind(TOOL_PREFIX + tool), tool)
    return [Note(channel, phrases)] if phrases else []


def log_until(log: bytes, seq: int) -> bytes:
    """The notes of a log that were made no later than the event `seq`."""
    end = len(log)
    while end and _seq_at(log, end - 1) > seq:
        end = log.rindex(_NOTE, 0, end)
    return log[:end]


def text_of(log: bytes) -> str:
    """A log as folded text, with one value on each line, for an export or an erasure's search."""
    values = _HEADER.sub(b"", log).replace(BOUNDARY, b"").split(_FIELD)
    return b"\n".join(filter(None, values)).decode(errors="replace")


class Evidence:
    """All the logs that bear on one conversation: its own, and those of the ones that it shares a label with.

    Args:
        before: Only what was seen before this event vouches, as for calls that were chosen together.
        overflowed: More was seen than is kept. Then nothing vouches, and any value may be a copy.
        has_gaps: Some logs were destroyed. Then any value may be a copy, or may have been passed to a tool.
    """

    def __init__(
        self,
        policy: Policy,
        logs: Iterable[tuple[Channel, bytes]] = (),
        *,
        before: float = inf,
        overflowed: bool = False,
        has_gaps: bool = False,
    ) -> None:
        self._policy = policy
        self._before = before
        self.overflowed = overflowed
        self.is_complete = not (overflowed or has_gaps)
        every = [
            _Log(channel._replace(source=policy.source_behind(channel.source)), log) for channel, log in logs
        ]
        self._seen = [log for log in every if log.channel.way is not Way.PASSED]
        self._passed = [log for log in every if log.channel.way is Way.PASSED]

    @property
    def is_blank(self) -> bool:
        return self.is_complete and not self._seen

    def is_from(self, value: Scalar, sources: Collection[str]) -> bool:
        """Whether the value stands whole in what one of these sources vouched for."""
        return any(self.sources_of(value, sources))

    def sources_of(self, value: Scalar, among: Collection[str] = ("*",)) -> Iterator[str]:
        """The sources that vouch for the value. One may come more than once."""
        for log in self._seen_from(among):
            source = log.channel.source
            if self._vouches(log, value, [each for each in self._passed if self._feeds(each, source)]):
                yield source

    def was_seen(self, value: Scalar) -> bool:
        """Whether any source showed the value before the conversation passed it to any tool."""
        return any(self._vouches(log, value, self._passed) for log in self._seen)

    def sightings(self, value: Scalar) -> tuple[Sighting, ...]:
        """Everywhere that the value stands whole, for an explanation."""
        wanted, found = phrase(value), set()
        for log in self._seen:
            if log.first(wanted) < inf:
                way, source, tool = log.channel
                passed = [each for each in self._passed if self._feeds(each, source)]
                found.add(Sighting(source, tool, way is Way.RECALLED, self._vouches(log, value, passed)))
        # Where a value also came in a way that vouches, its other ways explain nothing.
        found -= {replace(each, vouches=False) for each in found if each.vouches}
        return tuple(
            sorted(found, key=lambda each: (each.source, each.tool or "", each.recalled, each.vouches))
        )

    def copied(self, text: str, sources: Collection[str]) -> Iterator[tuple[Channel, bytes]]:
        """The field values and identifiers of these sources that `text` contains, as phrases."""
        logs = self._seen_from(sources)
        if logs:
            container, codes = _Container(phrase(text)), [phrase(each) for each in identifiers(text)]
            for log in logs:
                yield from ((log.channel, field) for field in log.fields if container.holds(field))
                yield from ((log.channel, code) for code in codes if log.first(code) < inf)

    def _seen_from(self, sources: Collection[str]) -> list["_Log"]:
        return [log for log in self._seen if is_among(log.channel.source, sources)]

    def _feeds(self, passed: "_Log", source: str) -> bool:
        """Whether what was passed to that tool could come back as `source`, as it can from any that acts."""
        _, own, tool = passed.channel
        if self._policy.default_kind(tool or "") >= ToolKind.OTHER:
            return True
        return source == own or source in self._policy.tool_fields(tool or "").values()

    def _vouches(self, log: "_Log", value: Scalar, passed: Sequence["_Log"]) -> bool:
        way, source, _ = log.channel
        text = as_text(value)
        if self.overflowed or way is Way.UNVOUCHED or source == READS or not tokens(text):
            return False
        wanted = phrase(text)
        seen_at = log.first(wanted)
        if seen_at >= self._before:
            return False
        if way is not Way.RETURNED:
            return True
        # A tool may return what it was given in another form, so an identifier inside the value counts too.
        parts = {wanted, *map(phrase, identifiers(text))}
        return self.is_complete and all(seen_at < each.first_like(part) for each in passed for part in parts)


class _Log:
    def __init__(self, channel: Channel, data: bytes) -> None:
        self.channel = channel
        self._data = data
        self._firsts: dict[bytes, float] = {}
        self._scans_left = _MOST_BYTES_SCANNED // (len(data) + 1)

    def first(self, wanted: bytes) -> float:
        """The event at which the phrase was first noted; infinity if never."""
        if wanted not in self._firsts:
            self._firsts[wanted] = self._look_up(wanted)
        return self._firsts[wanted]

    def first_like(self, wanted: bytes) -> float:
        """As `first`, but a long phrase is found whatever its case, and however it is spaced or split."""
        bare = _bare(wanted)
        return self.first(wanted) if len(bare) < _FOUND_ACROSS_WORDS else self._scan(self._bare, bare)

    @cached_property
    def fields(self) -> list[bytes]:
        return [field for field in dict.fromkeys(self._data.split(_FIELD)) if field.startswith(BOUNDARY)]

    def _look_up(self, wanted: bytes) -> float:
        # A scan is quickest for a few phrases. For many, an index keeps the time linear in the log's length.
        if len(self._firsts) >= _SCANS_BEFORE_INDEXING:
            firsts = [self._index.get(token, inf) for token in wanted.split(BOUNDARY)[1:-1]]
            if len(firsts) == 1 or inf in firsts:
                return max(firsts)
        return self._scan(self._data, wanted)

    def _scan(self, data: bytes, wanted: bytes) -> float:
        """Past the bound it answers whichever is stricter: passed to the tool at once, or never seen."""
        self._scans_left -= 1
        if self._scans_left < 0:
            return 0 if self.channel.way is Way.PASSED else inf
        position = data.find(wanted)
        return inf if position < 0 else _seq_at(data, position)

    @cached_property
    def _index(self) -> dict[bytes, float]:
        index: dict[bytes, float] = {}
        for note in reversed(self._data.split(_NOTE)[1:]):
            seq, _, body = note.partition(_BODY)
            index.update(dict.fromkeys(body.split(BOUNDARY), int(seq)))
        return index

    @cached_property
    def _bare(self) -> bytes:
        return _bare(self._data)


class _Container:
    """A text in which many values are looked for."""

    def __init__(self, whole: bytes) -> None:
        self._whole = whole
        self._unbounded = whole.replace(BOUNDARY, b"")
        self._bare = bare = _bare(whole)
        # Most values are ruled out by how they begin, with no scan of the text.
        self._starts = {bare[at : at + _FOUND_INSIDE_WORDS] for at in range(len(bare))}
        self._tokens = set(whole.split(BOUNDARY))
        self._scans_left = _MOST_BYTES_SCANNED // (len(whole) + 1)

    def holds(self, value: bytes) -> bool:
        bare = _bare(value)
        if len(bare) < _FOUND_INSIDE_WORDS:
            is_possible = bool(bare) and self._tokens.issuperset(value.split(BOUNDARY))
            return value == UNKNOWN or (is_possible and self._scan(self._whole, value))
        if bare[:_FOUND_INSIDE_WORDS] not in self._starts:
            return False
        if len(bare) >= _FOUND_ACROSS_WORDS:
            return self._scan(self._bare, bare)
        return self._scan(self._unbounded, value.replace(BOUNDARY, b""))

    def _scan(self, text: bytes, value: bytes) -> bool:
        """Past the bound, every value that could be in the text is taken to be."""
        self._scans_left -= 1
        return self._scans_left < 0 or value in text


def _bare(data: bytes) -> bytes:
    return data.translate(None, _SEPARATORS).lower()


def _seq_at(log: bytes, position: int) -> int:
    start = log.rindex(_NOTE, 0, position + 1)
    return int(log[start + 1 : log.index(_BODY, start)])


def _parsed(text: str) -> object:
    """Frameworks turn a tool's data into JSON text. Any other text stays as it is."""
    if text.lstrip().startswith(("{", "[", '"')):
        try:
            return json.loads(text)
        except (ValueError, RecursionError):
            return text
    return text


def _sourced_values(
    data: object, source: str, fields: Mapping[str, str]
) -> Iterator[tuple[str, str | None, frozenset[str]]]:
    """Each value as text, the source that may vouch for it, and the others that it counts as a copy of."""
    paths = [(pattern.split("."), fields[pattern]) for pattern in sorted(fields, key=_specificity)]
    pending: list[tuple[object, tuple[str, ...], str | None, frozenset[str]]] = []
    if fields and isinstance(data, str):
        # Nothing says which part of a plain text is which field.
        pending.append((data, (), None, frozenset({source, *fields.values()})))
    else:
        pending.append((data, (), source, frozenset()))
    while pending:
        item, path, vouching, others = pending.pop()
        if isinstance(item, Mapping):
            for key, inner in item.items():
                below = (*path, key) if paths else ()
                pending.append((inner, below, *_sources_at(below, paths, vouching, others, source)))
                if not is_plain_name(key):
                    pending.append((key, path, vouching, others))
        elif isinstance(item, list):
            pending += [(inner, path, vouching, others) for inner in item]
        elif isinstance(item, Scalar) and not isinstance(item, bool) and (text := as_text(item).strip()):
            yield text, vouching, others - {vouching}


def _sources_at(
    path: tuple[str, ...],
    paths: Sequence[tuple[list[str], str]],
    vouching: str | None,
    others: frozenset[str],
    own: str,
) -> tuple[str | None, frozenset[str]]:
    """A pattern that matches from the top gives its source. One that matches deeper vouches for nothing."""
    matches = [
        (len(pattern) == len(path), named)
        for pattern, named in paths
        if len(pattern) <= len(path) and all(map(fnmatchcase, path[-len(pattern) :], pattern))
    ]
    if not matches:
        return vouching, others
    others |= {named for _, named in matches}
    if from_top := [named for is_from_top, named in matches if is_from_top]:
        return from_top[-1], others
    return None, others | {vouching or own}


def _specificity(pattern: str) -> tuple[bool, int]:
    """The exact name wins, then the longest glob."""
    return not any(mark in pattern for mark in "*?["), len(pattern)
