"""A conversation for the length of one operation: who may enter it, and how what it has seen grows."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from governed_memory.errors import Denied, NotFound
from governed_memory.kernel.decisions import PERMITTED
from governed_memory.kernel.gates.access import is_in_reach, may_carry_on, may_join_conversation, may_outlive
from governed_memory.kernel.labels import Exposure
from governed_memory.kernel.lineage import FlowKind
from governed_memory.kernel.principal import Principal
from governed_memory.kernel.reviews import ReviewStatus
from governed_memory.ledger.conversations import ConversationBody, StoredConversation
from governed_memory.ledger.record_rows import RecordCopy
from governed_memory.ledger.reviews import StoredReview
from governed_memory.operations.core import Call, Core, Operation, judge, require

_NOTHING = Exposure()


class Pin(NamedTuple):
    """Which conversation an id stood for. If it stands for none or another later, that one was erased."""

    first: str
    person: str


@dataclass(frozen=True)
class Caller:
    """Who calls, and in which conversation.

    Attributes:
        within: The conversations that this one is nested in, and shares a label with.
        home: Which of them all its reviews are filed under: the one most likely to be there at a resume.
        generations: What the run saw first of each conversation, so that it notices one being cleared.
        pins: The conversations that this object or run has used, by their look-ups.
        outer: The `Conversation` objects that it is inside, which have pins of their own.
        is_lone_call: Nothing was running, so the conversation was made for this call.
    """

    principal: Principal
    conversation: str
    within: tuple[str, ...] = ()
    home: str | None = None
    adapter: str | None = None
    default_source: str = "agent"
    generations: dict[str, int] | None = None
    pins: dict[str, Pin] = field(default_factory=dict)
    outer: tuple["Caller", ...] = ()
    is_lone_call: bool = False

    @property
    def names(self) -> list[str]:
        return list(dict.fromkeys((self.conversation, *self.within)))


class Visit:
    def __init__(self, operation: Operation, caller: Caller) -> None:
        self.operation = operation
        self.caller = caller
        self.ledger = operation.ledger
        self.group = existing(operation, caller)
        for name in caller.names:
            if name not in self.group:
                body = ConversationBody(name, caller.principal.user, caller.principal.purpose, operation.now)
                self.group[name] = self.ledger.conversations.add(operation.actor, body)
                _hold_to_generation(caller, self.group[name])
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
        return is_in_reach(self.spaces, record.content.audience, record.space)

    def take_on(self, other: StoredConversation) -> None:
        self.seen = other.body.seen if self.seen is _NOTHING else self.seen.join(other.body.seen)
        for pattern, calls in other.body.calls_within_limits.items():
            self.calls_within_limits[pattern] = max(calls, self.calls_within_limits.get(pattern, 0))

    def read(self, records: Iterable[RecordCopy], seq: int) -> None:
        kinds = set()
        for record in records:
            kinds.add((record.state.standing, record.content.audience))
            self.ledger.flows.add(FlowKind.READ, record.id, self.conversation.id, seq)
        for standing, audience in kinds:
            self.seen = self.seen.join(Exposure.from_record(standing, audience))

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

    def _share(self, seq: int) -> None:
        for other in self.ids - {self.conversation.id}:
            self.ledger.flows.add(FlowKind.SHARE, other, self.conversation.id, seq)
            self.ledger.flows.add(FlowKind.SHARE, self.conversation.id, other, seq)


def calling(core: Core, caller: Caller, name: str) -> AbstractContextManager[Call]:
    return core.call(name, caller.principal, caller.adapter)


@contextmanager
def visiting(call: Call, caller: Caller) -> Iterator[Visit]:
    with call.transaction() as operation:
        visit = Visit(operation, caller)
        yield visit
        if not operation.events:
            raise AssertionError("No audit event, no result.")
        visit.leave()
    # Only now, since a conversation whose creation was undone would look erased.
    _pin(caller, visit.group)


def existing(operation: Operation, caller: Caller) -> dict[str, StoredConversation]:
    """Those of the caller's conversations that are in the ledger. Raises Denied for someone else's."""
    found = {name: entered for name in caller.names if (entered := owned(operation, name))}
    _hold_to_pins(operation, caller, found)
    _pin(caller, found)
    for conversation in found.values():
        _hold_to_generation(caller, conversation)
    return found


def owned(operation: Operation, name: str) -> StoredConversation | None:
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
            if len(existing(operation, caller)) == len(caller.names):
                return
    with visiting(call, caller) as visit:
        if isinstance(continues, Caller):
            _inherit(visit, existing(visit.operation, continues).values())
        elif continues is not None:
            if (earlier := owned(visit.operation, continues)) is None:
                raise NotFound("There is no such conversation to continue. Check its id and the tenant.")
            _inherit(visit, [earlier])
        visit.operation.audit(PERMITTED, origins=sorted(visit.seen.label.origins))


def _inherit(visit: Visit, conversations: Iterable[StoredConversation]) -> None:
    for earlier in conversations:
        visit.take_on(earlier)
        visit.ledger.flows.add(
            FlowKind.SHARE, earlier.id, visit.conversation.id, visit.ledger.tenant.next_seq
        )


def _hold_to_generation(caller: Caller, conversation: StoredConversation) -> None:
    if caller.generations is not None:
        generation = conversation.body.generation
        began_in = caller.generations.setdefault(conversation.lookup, generation)
        require(may_carry_on, began_in=began_in, generation=generation)


def _pin(caller: Caller, group: Mapping[str, StoredConversation]) -> None:
    for name in caller.names:
        if conversation := group.get(name):
            caller.pins.setdefault(conversation.lookup, Pin(conversation.first, conversation.person))
    for outer in caller.outer:
        _pin(outer, group)


def _hold_to_pins(operation: Operation, caller: Caller, found: Mapping[str, StoredConversation]) -> None:
    for name in caller.names if caller.pins else ():
        now = found.get(name)
        pin = caller.pins.get(now.lookup if now else operation.ledger.conversations.lookup(name))
        if pin and not (decision := judge(may_outlive, is_erased=now is None or now.first != pin.first)):
            operation.call.actor = pin.person
            raise Denied(decision)
    for outer in caller.outer:
        _hold_to_pins(operation, outer, found)
