"""What calls return. Each is a copy: changing one changes nothing that is stored."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, fields, is_dataclass
from datetime import datetime
from typing import Any, Generic, NamedTuple, TypeVar

from governed_memory.kernel.decisions import Decision, Rule, Verdict
from governed_memory.kernel.labels import RatedLabel, Status
from governed_memory.kernel.policy import Policy
from governed_memory.kernel.reviews import ReviewKind, ReviewStatus

Item = TypeVar("Item")


@dataclass(frozen=True, kw_only=True)
class Record:
    """One version of one memory.

    Attributes:
        audience: Its space or, as a sorted tuple, its list of readers.
        created_at: When its key was first written, or first since a delete.
        updated_at: When this version was written.
        retired_at: When it was superseded or retracted.
        valid_from: In a history or a search of the past, when it became current: at its write or approval.
        valid_to: There too, when it stopped being current, if it has.
        repeats: How often it was reinforced.
        entities: Those that its writer gave, like `relations`. Those found in its text are not listed.
        decision: On a record that a write returns, what the gate decided.
        recall: There and in `Admin.records`, whether a later conversation could read it, and if not, why.
        author: In what `Admin` lists or traces, the user who wrote it, unless they were erased.
    """

    id: str
    text: str
    metadata: dict[str, Any]
    status: Status
    label: RatedLabel
    source: str
    audience: str | tuple[str, ...]
    namespace: tuple[str, ...]
    key: str | None
    version: int
    ref: str | None
    kind: str | None
    subjects: tuple[str, ...]
    parents: tuple[str, ...]
    confidence: float | None
    at: datetime | None
    created_at: datetime
    updated_at: datetime
    retired_at: datetime | None
    expires: datetime | None
    repeats: int
    endorsed: bool
    quarantine_reason: str | None
    review_id: str | None
    entities: tuple[str, ...] = ()
    relations: tuple[tuple[str, str, str], ...] = ()
    valid_from: datetime | None = None
    valid_to: datetime | None = None
    author: str | None = field(default=None, compare=False)
    decision: Decision | None = field(default=None, compare=False, repr=False)
    recall: Decision | None = field(default=None, compare=False, repr=False)


@dataclass(frozen=True)
class Hit:
    """A record and how well it answers the query, from 0 to 1. A critical slot's scores 1.

    Attributes:
        passage: The part of a long record's text that matched best.
        via: The ids of the records by which it was reached, from a direct hit on. All are among the results.
    """

    record: Record
    score: float
    critical: bool = False
    passage: str | None = None
    via: tuple[str, ...] = ()


class Results(list[Item], Generic[Item]):
    """A list that also says what was kept out of it.

    Attributes:
        withheld: How many records each rule withheld. For a search or a listing that is over all the
            caller's spaces, whatever the query or filter: a count that followed them would reveal content.
        would_withhold: The same for monitor mode, where the records are returned all the same.
        decisions: The reasons behind both.
    """

    # That of the search, which spares `mask` a look at the ledger.
    _policy: Policy | None = None

    def __init__(self, items: Iterable[Item] = (), objections: Mapping[Decision, int] | None = None) -> None:
        super().__init__(items)
        self.decisions = tuple(objections or ())
        self.withheld: dict[Rule, int] = {}
        self.would_withhold: dict[Rule, int] = {}
        for decision, count in (objections or {}).items():
            counts = self.would_withhold if decision.allowed else self.withheld
            counts[decision.rule] = counts.get(decision.rule, 0) + count


class Relation(NamedTuple):
    """A typed link between two entities, and the id of the record that states it."""

    subject: str
    predicate: str
    object: str
    record: str


@dataclass(frozen=True)
class Graph:
    """What lies around one entity. `entities` gives each name with the ids of the records that name it."""

    entities: dict[str, tuple[str, ...]]
    relations: tuple[Relation, ...]
    records: Results[Record]


class Listing(list[Item], Generic[Item]):
    """One page of a list. `total` is how many match in all."""

    def __init__(self, items: Iterable[Item] = (), total: int = 0) -> None:
        super().__init__(items)
        self.total = total


class Context(str):
    """A block of text for a prompt, or the empty string.

    Attributes:
        records: What it cites: `[1]` is the first. Its `withheld` and `decisions` are as in a search.
        omitted: How many relevant records did not fit.
    """

    records: Results[Record]
    omitted: int

    @property
    def withheld(self) -> dict[Rule, int]:
        return self.records.withheld


@dataclass(frozen=True, kw_only=True)
class Review:
    """A held change or action. `record` is the held write, and `target` the record it would change.

    Attributes:
        decided_at: When it was approved or rejected, or else when it lapsed.
        note: What the reviewer gave as their reason.
        obstacle: Why an open review cannot be approved now, or why its action cannot run on an approval.
    """

    id: str
    kind: ReviewKind
    status: ReviewStatus
    causes: tuple[Rule, ...]
    reason: str
    user: str | None
    conversation: str | None
    event: int
    opened_at: datetime
    record: Record | None
    target: Record | None
    action: str | None
    arguments: dict[str, Any] | None
    expires: datetime | None
    decided_by: str | None = None
    decided_at: datetime | None = None
    note: str | None = None
    obstacle: str | None = None


@dataclass(frozen=True)
class QuarantineNote:
    """One call of `Admin.quarantine`. `by` and `at` are None for one from before the ledger's format 3."""

    reason: str | None
    by: str | None
    at: datetime | None


@dataclass(frozen=True)
class Quarantine:
    """A quarantine in force. `id` is the record at which it began; `record` is None once that is purged."""

    id: str
    record: Record | None
    notes: tuple[QuarantineNote, ...]


@dataclass(frozen=True)
class Lineage:
    """The records that descend from `record`, and the ids of the conversations that it reached.

    `record` is None if it has been purged. `Admin.lineage` also gives the `edges` among them, oldest first,
    as (kind, source, target): `read` is from a record to a conversation, `write` the other way, `parent`
    between records and `share` between conversations. An end that is not listed has been destroyed.
    It also gives the `quarantines` that hold the record: its own, and those of records it descends from.
    """

    record: Record | None
    descendants: tuple[Record, ...]
    conversations: tuple[str, ...]
    edges: tuple[tuple[str, str, str], ...] = ()
    quarantines: tuple[Quarantine, ...] = ()


@dataclass(frozen=True, kw_only=True)
class Event:
    """One link of the audit chain. `actor` is a pseudonym, and `body` the whole signed event."""

    seq: int
    time: datetime
    operation: str
    verdict: Verdict
    rule: str
    actor: str
    policy: str
    records: tuple[str, ...]
    hash: str
    signature: str
    body: dict[str, Any]


@dataclass(frozen=True)
class Reading:
    """A version of a record that a conversation read at the audit event `event`.

    `record` has the text as it was then and the status that it has now. It is None once purged or erased.
    """

    id: str
    event: int
    record: Record | None

    def __str__(self) -> str:
        now = f"version {self.record.version}, now {self.record.status}" if self.record else "since destroyed"
        return f"It had read record {self.id} ({now}) at event {self.event}."


@dataclass(frozen=True)
class Explanation:
    """Why an event's decision fell as it did. Each trail leads from the decision back to one cause.

    `read` is, for an action, every version of a record that its conversation had read by then.
    """

    event: Event
    summary: str
    trails: tuple[tuple[str, ...], ...]
    remedy: str
    read: tuple[Reading, ...] = ()

    def __str__(self) -> str:
        trails = ["\n".join(f"  {step}" for step in trail) for trail in self.trails]
        read = "\n".join(map(str, self.read))
        return "\n\n".join(filter(None, [self.summary, *trails, read, self.remedy]))


def as_json(value: object) -> Any:
    """Any of the library's results, as JSON's types."""
    if is_dataclass(value):
        return {field.name: as_json(getattr(value, field.name)) for field in fields(value)}
    if isinstance(value, Mapping):
        return {str(key): as_json(item) for key, item in value.items()}
    if isinstance(value, set | frozenset):
        return sorted(map(as_json, value))
    if isinstance(value, list | tuple | Iterator):
        return [as_json(item) for item in value]
    return value.isoformat() if isinstance(value, datetime) else value
