"""What a conversation has read, and how each of those facts stands now.

A process keeps what it has worked out for a conversation, without any text. The next action then loads only
what was read or changed since, so its cost does not grow with the conversation.
"""

from collections.abc import Iterable, Iterator, Set
from dataclasses import dataclass, field, replace
from datetime import datetime
from itertools import chain, groupby, islice

from governed_memory.engine.versions import KeyVersions
from governed_memory.engine.work import Operation
from governed_memory.kernel.demands import Fact, KeyRead, Version, facts_of_destroyed, facts_of_key
from governed_memory.kernel.lineage import Flow, FlowKind, conversations_behind
from governed_memory.kernel.reviews import ReviewStatus
from governed_memory.ledger.records import StoredRecord

_MOST_UNDER_LOCK = 200
_PAGE = 64


@dataclass
class FarBehind(Exception):
    """There is too much to load while holding the tenant's lock."""

    conversations: frozenset[str]
    with_history: bool


@dataclass(frozen=True)
class _Known:
    """The facts as they stood at one revision.

    Attributes:
        until: For each conversation, the event of the last read that is counted.
        read: The records that count. `members` has them by slot, less the `destroyed`.
        slots: The slot of each record that a fact was worked out from.
    """

    revision: int = 0
    until: dict[str, int] = field(default_factory=dict)
    spaces: frozenset[str] = frozenset()
    read: frozenset[str] = frozenset()
    destroyed: frozenset[str] = frozenset()
    slots: dict[str, str] = field(default_factory=dict)
    members: dict[str, tuple[str, ...]] = field(default_factory=dict)
    facts: dict[str, Fact] = field(default_factory=dict)


def read_before(operation: Operation, conversations: Iterable[str], seq: int) -> dict[str, int]:
    """The event at which each record was first read, also in nested and continued conversations."""
    read: dict[str, int] = {}
    reached = conversations_behind(conversations, seq, operation.ledger.flows.shared_into)
    for flow in _reads(operation, {}, reached):
        read[flow.source] = min(flow.first, read.get(flow.source, flow.first))
    return read


def facts_read(
    operation: Operation, conversations: frozenset[str], *, with_history: bool, is_brief: bool = False
) -> list[Fact]:
    """With `is_brief`, raises `FarBehind` rather than load many records. Call it on a snapshot then."""
    ledger, cache = operation.ledger, operation.call.core.ledger.derived
    reached = conversations_behind(conversations, ledger.tenant.next_seq, ledger.flows.shared_into)
    unapproved = frozenset(
        review.body.record
        for conversation, until in reached.items()
        for review in ledger.reviews.of_conversation(conversation)
        if review.body.record and review.seq <= until and review.status is not ReviewStatus.APPROVED
    )
    known: _Known | None = cache.get((conversations, with_history), unapproved)
    if known is None or known.revision > ledger.tenant.revision:
        known = _Known()
    reads, until = set(), {**known.until}
    for flow in _reads(operation, known.until, reached):
        reads.add(flow.source)
        until[flow.target] = flow.first
        if is_brief and len(reads) > _MOST_UNDER_LOCK:
            raise FarBehind(conversations, with_history)
    wanted = (reads | unapproved) - known.read
    for id, slot in ledger.records.changed_in(known.spaces, known.revision) if known.read else ():
        wanted.update(known.members.get(known.slots.get(id, slot), ()))
    if is_brief and len(wanted) > _MOST_UNDER_LOCK:
        raise FarBehind(conversations, with_history)
    if wanted:
        known = _with_loaded(operation, known, wanted, conversations, with_history=with_history)
    cache.put(
        (conversations, with_history),
        unapproved,
        replace(known, revision=ledger.tenant.revision, until=until),
    )
    return [*known.facts.values(), *facts_of_destroyed(known.destroyed, unapproved)]


def _reads(operation: Operation, after: dict[str, int], until: dict[str, int]) -> Iterator[Flow]:
    for conversation, last in until.items():
        flows = operation.ledger.flows.into(conversation, after.get(conversation, 0))
        yield from (flow for flow in flows if flow.first <= last and flow.kind is FlowKind.READ)


def _with_loaded(
    operation: Operation, known: _Known, ids: Set[str], conversations: Set[str], *, with_history: bool
) -> _Known:
    """`known`, with these records and the others that were read of their keys worked out anew."""
    records = operation.ledger.records
    found = records.slots_of(ids)
    earlier = {id for slot in set(found.values()) for id in known.members.get(slot, ())} - ids
    ids, found = earlier | ids, found | records.slots_of(earlier)
    spaces, slots, members, facts = {*known.spaces}, {**known.slots}, {**known.members}, {**known.facts}
    for slot in {slots[id] for id in ids & known.read}:
        for id in members.pop(slot):
            del facts[id]
    by_slot = (
        (slot, tuple(read)) for slot, read in groupby(sorted(found, key=found.__getitem__), found.__getitem__)
    )
    while page := dict(islice(by_slot, _PAGE)):
        records.load_tips(page)
        spaces.update(record.space for record in records.get_many(chain(*page.values())))
        members |= page
        for slot in page:
            read, key = records.get_many(page[slot]), KeyVersions(operation, slot)
            last = key.anchor
            history = records.versions(slot) if with_history and last and last.state.version > 1 else []
            slots |= {record.id: slot for record in (*read, *records.tips(slot), *history)}
            now = _version(last) if last else None
            as_read = KeyRead([*map(_version, read)], now, key.is_disputed, [*map(_version, history)])
            facts.update(zip(page[slot], facts_of_key(as_read, conversations), strict=True))
        records.forget()
    return replace(
        known,
        spaces=frozenset(spaces),
        read=known.read | ids,
        destroyed=known.destroyed | (ids - found.keys()),
        slots=slots,
        members=members,
        facts=facts,
    )


def _version(record: StoredRecord) -> Version:
    content, state = record.content, record.state
    return Version(
        state.version,
        state.standing.status,
        content.value,
        affirmed_at=max(content.written_at, state.repeated_at or content.written_at).timestamp(),
        took_effect=record.took_effect.timestamp(),
        retired_at=seconds(state.retired_at),
        expires=seconds(state.deadline),
        confidence=content.confidence,
        writers=state.writers,
        retracted_by=state.retracted_by,
    )


def seconds(time: datetime | None) -> float | None:
    return time.timestamp() if time else None
