"""The unit of work that every call runs in: a transaction, its conversations and its audit events."""

import json
from collections.abc import Callable, Iterable, Iterator, Mapping, Set
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime, timedelta
from functools import cached_property, lru_cache
from typing import Any, NamedTuple, ParamSpec, TypeVar

from governed_memory.detection.protocol import Scanner
from governed_memory.engine.backlog import Backlog
from governed_memory.errors import Denied, NotFound
from governed_memory.index.hybrid import HybridIndex
from governed_memory.index.vectorizer import Vectorizer
from governed_memory.kernel.access import (
    is_in_reach,
    is_reader,
    may_carry_on,
    may_join_conversation,
    may_outlive,
)
from governed_memory.kernel.decisions import PERMITTED, Decision, gate_failed
from governed_memory.kernel.labels import LIVE, Label, RatedLabel, Standing, Status, Taint, Trust
from governed_memory.kernel.lineage import FlowKind
from governed_memory.kernel.names import LISTED, is_list, space_of
from governed_memory.kernel.pairs import notes_of_pairs, pairs_for_reader
from governed_memory.kernel.policy import Policy
from governed_memory.kernel.principal import Principal
from governed_memory.kernel.reviews import ReviewStatus
from governed_memory.ledger.conversations import ConversationBody, StoredConversation
from governed_memory.ledger.forks import PerProcess
from governed_memory.ledger.ledger import Ledger
from governed_memory.ledger.records import RecordCopy, StoredRecord, Viewer
from governed_memory.ledger.reviews import StoredReview
from governed_memory.ledger.transaction import Transaction
from governed_memory.notices import Notices
from governed_memory.telemetry import ConversationChange, Measurement, Telemetry

P = ParamSpec("P")
R = TypeVar("R")
# How far hosts' clocks may differ before that is reported.
CLOCK_SKEW = timedelta(minutes=5)
_NOTHING = Taint()


@dataclass(frozen=True)
class Core:
    """The parts of one open memory."""

    ledger: Ledger
    index: HybridIndex
    vectorizer: Vectorizer
    policy: Policy
    telemetry: Telemetry
    clock: Callable[[], datetime]
    notices: Notices = field(default_factory=Notices)
    scanners: tuple[Scanner, ...] = ()
    listeners: dict[Callable[[], None], None] = field(default_factory=dict)
    # Of the runs under way, by tenant and conversation.
    backlogs: PerProcess[dict[tuple[str, str], Backlog[Any]]] = field(
        default_factory=lambda: PerProcess(dict)
    )

    def now(self, tenant: str) -> datetime:
        """The time for a tenant, outside any operation."""
        with self.ledger.snapshot(tenant) as ledger:
            return self.time_in(ledger)

    def time_in(self, ledger: Transaction) -> datetime:
        return ledger.tenant.not_before_the_chain(self.clock().astimezone(UTC))

    @contextmanager
    def call(self, name: str, principal: Principal, adapter: str | None = None) -> Iterator["Call"]:
        """Begin a call. A denial undoes its transaction, and is then audited in another."""
        for listener in list(self.listeners):
            listener()
        with self.telemetry.operation(name, principal.tenant) as measurement:
            call = Call(self, name, principal, adapter, measurement)
            try:
                yield call
            except Denied as denied:
                if denied.decision.event is not None:
                    raise
                with call.transaction() as operation:
                    decision = operation.audit(denied.decision, **call.refusal_details)
                raise Denied(decision) from denied.__cause__


@dataclass
class Call:
    """One call of the public API, with its span. It may take several operations."""

    core: Core
    name: str
    principal: Principal
    adapter: str | None
    measurement: Measurement
    refusal_details: dict[str, Any] = field(default_factory=dict)
    # A pseudonym to audit under, where looking the caller up would store an erased name again.
    actor: str | None = None

    @cached_property
    def spaces(self) -> dict[str, str]:
        """The id of each space that the caller reaches, by audience."""
        who = self.principal
        space = self.core.ledger.space
        return {audience: space(who.tenant, audience, who.user) for audience in (*who.audiences, LISTED)}

    @contextmanager
    def snapshot(self) -> Iterator["Operation"]:
        with self.core.ledger.snapshot(self.principal.tenant) as ledger:
            yield Operation(self, ledger)

    @contextmanager
    def transaction(self) -> Iterator["Operation"]:
        with self.core.ledger.transaction(self.principal.tenant) as ledger:
            operation = Operation(self, ledger)
            yield operation
        self.measurement.events += operation.events
        self.measurement.conversations += operation.conversation_changes
        self.core.notices.tell(self.principal.tenant, operation.notices)
        if operation.now - operation.clock > CLOCK_SKEW:
            self.core.notices.tell_of_clock(self.principal.tenant, operation.now)


class Operation:
    """One transaction or snapshot of the ledger, under one policy and at one time.

    Attributes:
        now: The clock's time, or the last event's if that is later. The gates go by it.
        clock: The clock's own time. Sweeps go by it, so that a clock that once ran ahead destroys nothing.
    """

    def __init__(self, call: Call, ledger: Transaction) -> None:
        self.clock = call.core.clock().astimezone(UTC)
        self.now = ledger.tenant.not_before_the_chain(self.clock)
        self.call = call
        self.principal = call.principal
        self.ledger = ledger
        self.policy = stored_policy(ledger.tenant.policy) if ledger.tenant.policy else call.core.policy
        self.events: list[dict[str, Any]] = []
        self.notices: list[tuple[str, Decision]] = []
        self.conversation_changes: list[ConversationChange] = []
        self.conversation: str | None = None
        self._actor = call.actor
        self._ratings: dict[tuple[Label, bool], RatedLabel] = {}

    @property
    def actor(self) -> str:
        """The caller's pseudonym."""
        self._actor = self._actor or self.ledger.people.pseudonym(self.principal.user)
        return self._actor

    @actor.setter
    def actor(self, pseudonym: str) -> None:
        self._actor = pseudonym

    def viewer(self, conversations: Set[str]) -> Viewer:
        """The caller in these conversations. Unlike `actor`, it stores nobody."""
        return Viewer(conversations, self._actor or self.ledger.people.find(self.principal.user), self.now)

    def reaches(self, viewer: Viewer, record: RecordCopy) -> bool:
        """Whether the record lies in one of the caller's spaces or, if it has a list, they are on it."""
        audience = record.content.audience
        if not is_in_reach(self.call.spaces, space_of(audience), record.space):
            return False
        if not is_list(audience):
            return True
        lists = [audience]
        if record.state.standing.status not in LIVE:
            assert isinstance(record, StoredRecord), "Only live records are kept as copies."
            tips = self.ledger.records.tips(record.slot)
            lists += [tip.content.audience for tip in tips if tip.state.standing.status is not Status.HELD]
        return judge(is_reader, self.principal, viewer.person, *lists)

    def rated(self, standing: Standing) -> RatedLabel:
        """A record's label with its trust. It is cached, since most records of one call share a label."""
        case = (standing.label, standing.endorsed)
        if (label := self._ratings.get(case)) is None:
            label = self._ratings[case] = self.policy.rate(
                standing.label, self.policy.trust(standing.inherited)
            )
        return label

    def audit(self, decision: Decision, operation: str | None = None, **details: Any) -> Decision:
        """Append an event. `details` hold ids, counts and the application's names, never a user's text."""
        name = operation or self.call.name
        event = {
            "time": self.now.isoformat(),
            "operation": name,
            "actor": self.actor,
            "agent": self.principal.agent,
            "credential": self.principal.credential,
            "purpose": self.principal.purpose,
            "conversation": self.conversation,
            "adapter": self.call.adapter,
            "trace": self.call.measurement.trace,
            "policy": self.policy.hash,
            "verdict": decision.verdict.value,
            "rule": decision.rule.value,
            "would": decision.would and decision.would.value,
            "review": decision.review_id,
            **details,
        }
        if decision.causes:
            causes = [rule.value for rule in decision.causes]
            event |= {"causes": causes, "reason": decision.reason, "remedy": decision.remedy}
            self.notices.append((f"{name} {details['action']!r}" if "action" in details else name, decision))
        event = {key: value for key, value in event.items() if value}
        seq = self.ledger.tenant.append(event)
        self.events.append({"reason": decision.reason, **event, "seq": seq})
        return decision.audited(seq)


def judge(gate: Callable[P, R], *args: P.args, **kwargs: P.kwargs) -> R:
    """Run a gate or a scanner. One that raises denies."""
    try:
        return gate(*args, **kwargs)
    except Exception as error:
        raise Denied(gate_failed(error)) from error


def require(gate: Callable[P, Decision], *args: P.args, **kwargs: P.kwargs) -> None:
    """Run a gate, and raise `Denied` unless it allows."""
    decision = judge(gate, *args, **kwargs)
    if not decision.allowed:
        raise Denied(decision)


@lru_cache(maxsize=1_024)
def stored_policy(canonical: str) -> Policy:
    return Policy.model_validate(json.loads(canonical))


class Instance(NamedTuple):
    """The stored conversation that an id stood for. If the id later finds none or another, it was erased.

    Attributes:
        calls: The tenant's count of calls when it was seen. Another thread's snapshot may be older.
    """

    first: str
    person: str
    calls: int


@dataclass(frozen=True)
class Caller:
    """Who calls, and in which conversation.

    Attributes:
        within: The conversations that this one is nested in, and shares a label with.
        home: Which of them all its reviews are filed under: the one most likely to be there at a resume.
        generations: What the run saw first of each conversation, so that it notices one being cleared.
        instances: The conversations that this object or run has used, by their look-ups.
        outer: The `Conversation` objects that it is inside, which have instances of their own.
        is_lone_call: Nothing was running, so the conversation was made for this call.
        is_nested: The call is in a run that another run started, so its "user" may be a model.
    """

    principal: Principal
    conversation: str
    within: tuple[str, ...] = ()
    home: str | None = None
    adapter: str | None = None
    default_source: str = "agent"
    generations: dict[str, int] | None = None
    instances: dict[str, Instance] = field(default_factory=dict)
    outer: tuple["Caller", ...] = ()
    is_lone_call: bool = False
    is_nested: bool = False

    @property
    def names(self) -> list[str]:
        return list(dict.fromkeys((self.conversation, *self.within)))


class UnitOfWork:
    """An operation inside the caller's conversations. `seen` is their taint, saved when it ends."""

    def __init__(self, operation: Operation, caller: Caller) -> None:
        self.operation = operation
        self.caller = caller
        self.ledger = operation.ledger
        self.group = existing_conversations(operation, caller)
        self.starts_or_joins = not self.group or len(caller.names) > 1
        for name in caller.names:
            if name not in self.group:
                body = ConversationBody(name, caller.principal.user, caller.principal.purpose, operation.now)
                self.group[name] = self.ledger.conversations.add(operation.actor, body)
                operation.conversation_changes.append("started")
                _require_not_cleared(caller, self.group[name])
        self.conversation = self.group[caller.conversation]
        self.home = self.group[caller.home or caller.conversation]
        self.ids = frozenset(member.id for member in self.group.values())
        operation.conversation = operation.call.refusal_details["conversation"] = self.conversation.id
        self.viewer = operation.viewer(self.ids)
        self.seen = _NOTHING
        self.calls_within_limits: dict[str, int] = {}
        for member in self.group.values():
            self.take_on(member)
        self._share(self.ledger.tenant.next_seq)

    @property
    def spaces(self) -> dict[str, str]:
        return self.operation.call.spaces

    def reaches(self, record: RecordCopy) -> bool:
        return self.operation.reaches(self.viewer, record)

    def take_on(self, other: StoredConversation) -> None:
        self.seen = other.body.seen if self.seen is _NOTHING else self.seen.join(other.body.seen)
        for pattern, calls in other.body.calls_within_limits.items():
            self.calls_within_limits[pattern] = max(calls, self.calls_within_limits.get(pattern, 0))

    def read(self, records: Iterable[RecordCopy], seq: int) -> None:
        kinds, pairs = set(), []
        for record in records:
            kinds.add((record.state.standing, record.content.audience))
            self.ledger.flows.add(FlowKind.READ, record.id, self.conversation.id, seq)
            if record.state.pairs:
                pairs += pairs_for_reader(
                    record.state.pairs,
                    record.state.standing,
                    is_own=record.content.author == self.viewer.person,
                    expired=record.state.has_expired(self.operation.now),
                )
        self.ledger.evidence.append(self.conversation, notes_of_pairs(pairs), seq)
        for standing, audience in kinds:
            self.seen = self.seen.join(Taint.from_record(standing, audience))

    def review_of(self, *request: object) -> StoredReview | None:
        """The latest review of this very request; a rejection before any other."""
        reviews = self.ledger.reviews
        found = [review for id in self.ids if (review := reviews.latest(reviews.lookup(id, *request)))]
        return max(
            found, key=lambda review: (review.status is ReviewStatus.REJECTED, review.seq), default=None
        )

    def leave(self) -> None:
        self._share(self.ledger.tenant.head.seq)
        seen, calls, today = self.seen, self.calls_within_limits, self.operation.now.date()
        for member in self.group.values():
            body = member.body
            if (body.seen, body.calls_within_limits, body.used_on) != (seen, calls, today):
                grown = replace(body, seen=seen, calls_within_limits=calls, used_on=today)
                self.ledger.conversations.save(member, grown)
                trust = self.operation.policy.trust
                if trust(body.seen.label) is Trust.TRUSTED and trust(seen.label) is not Trust.TRUSTED:
                    self.operation.conversation_changes.append("tainted")

    def _share(self, seq: int) -> None:
        for other in self.ids - {self.conversation.id}:
            self.ledger.flows.add(FlowKind.SHARE, other, self.conversation.id, seq)
            self.ledger.flows.add(FlowKind.SHARE, self.conversation.id, other, seq)


def begin_call(core: Core, caller: Caller, name: str) -> AbstractContextManager[Call]:
    return core.call(name, caller.principal, caller.adapter)


@contextmanager
def unit_of_work(call: Call, caller: Caller, *, needs_event: bool = True) -> Iterator[UnitOfWork]:
    """Lock the tenant and enter the caller's conversations. All of it commits with its events, or none."""
    with call.transaction() as operation:
        work = UnitOfWork(operation, caller)
        yield work
        if needs_event and not operation.events:
            raise AssertionError("No audit event, no result.")
        work.leave()
    # Only now, since a conversation whose creation was undone would look erased.
    _note_instances(operation, caller, work.group)


def existing_conversations(operation: Operation, caller: Caller) -> dict[str, StoredConversation]:
    """Those of the caller's conversations that are in the ledger. Raises Denied for someone else's."""
    found = {name: entered for name in caller.names if (entered := owned_conversation(operation, name))}
    _require_not_erased(operation, caller, found)
    _note_instances(operation, caller, found)
    for conversation in found.values():
        _require_not_cleared(caller, conversation)
    return found


def owned_conversation(operation: Operation, name: str) -> StoredConversation | None:
    conversation = operation.ledger.conversations.find(name)
    if conversation is not None:
        principal, body = operation.principal, conversation.body
        operation.call.refusal_details["conversation"] = conversation.id
        require(may_join_conversation, principal, is_owner=body.user == principal.user, purpose=body.purpose)
        operation.actor = conversation.person
    return conversation


def names_of_conversations(call: Call) -> list[str]:
    with call.transaction() as operation:
        bodies = [each.body for each in operation.ledger.conversations.owned_by(operation.actor)]
        operation.audit(PERMITTED)
    return [
        body.name
        for body in sorted(bodies, key=lambda body: (body.created_at, body.name))
        if judge(may_join_conversation, call.principal, is_owner=True, purpose=body.purpose)
    ]


def open_conversation(
    call: Call, caller: Caller, continues: Caller | str | None, within: Caller | None
) -> None:
    """Claim the id, or check that it is the caller's already."""
    principal = caller.principal
    # A handle that has not been used yet has no row to say whose it is.
    for other in (continues, within):
        if isinstance(other, Caller):
            is_owner = (other.principal.tenant, other.principal.user) == (principal.tenant, principal.user)
            require(may_join_conversation, principal, is_owner=is_owner, purpose=other.principal.purpose)
    if continues is None:
        with call.snapshot() as operation:
            if len(existing_conversations(operation, caller)) == len(caller.names):
                return
    with unit_of_work(call, caller) as work:
        if isinstance(continues, Caller):
            _inherit(work, existing_conversations(work.operation, continues).values())
        elif continues is not None:
            if (earlier := owned_conversation(work.operation, continues)) is None:
                raise NotFound("There is no such conversation to continue. Check its id and the tenant.")
            _inherit(work, [earlier])
        work.operation.audit(PERMITTED, origins=sorted(work.seen.label.origins))


def _inherit(work: UnitOfWork, conversations: Iterable[StoredConversation]) -> None:
    for earlier in conversations:
        work.take_on(earlier)
        work.ledger.flows.add(FlowKind.SHARE, earlier.id, work.conversation.id, work.ledger.tenant.next_seq)


def _require_not_cleared(caller: Caller, conversation: StoredConversation) -> None:
    if caller.generations is not None:
        generation = conversation.body.generation
        began_in = caller.generations.setdefault(conversation.lookup, generation)
        require(may_carry_on, began_in=began_in, generation=generation)


def _note_instances(operation: Operation, caller: Caller, group: Mapping[str, StoredConversation]) -> None:
    for name in caller.names:
        if conversation := group.get(name):
            instance = Instance(conversation.first, conversation.person, operation.ledger.tenant.calls)
            caller.instances.setdefault(conversation.lookup, instance)
    for outer in caller.outer:
        _note_instances(operation, outer, group)


def _require_not_erased(
    operation: Operation, caller: Caller, found: Mapping[str, StoredConversation]
) -> None:
    for name in caller.names if caller.instances else ():
        now = found.get(name)
        instance = caller.instances.get(now.lookup if now else operation.ledger.conversations.lookup(name))
        if instance is None or operation.ledger.tenant.calls < instance.calls:
            continue
        if not (decision := judge(may_outlive, is_erased=now is None or now.first != instance.first)):
            operation.call.actor = instance.person
            raise Denied(decision)
    for outer in caller.outer:
        _require_not_erased(operation, outer, found)
