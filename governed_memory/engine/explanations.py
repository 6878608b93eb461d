"""Tracing a decision back through the flows to whatever tainted it."""

import json
from collections.abc import Iterator
from dataclasses import dataclass

from governed_memory.engine.facts_read import read_before
from governed_memory.engine.presentation import present, present_signed
from governed_memory.engine.work import Operation
from governed_memory.errors import NotFound
from governed_memory.kernel.decisions import PERMITTED, Rule
from governed_memory.kernel.labels import REVIEWED, Trust
from governed_memory.kernel.lineage import Flow, FlowKind
from governed_memory.kernel.names import OWN
from governed_memory.kernel.policy import PEER, USER
from governed_memory.ledger.records import StoredRecord
from governed_memory.results import Event, Explanation, Reading

_OUTCOMES = {"allow": "allowed", "deny": "denied", "hold": "held for review", "withhold": "withheld"}
_QUARANTINE_RULES = {Rule.ACTION_QUARANTINED, Rule.VERSION_QUARANTINED}
_SOURCE_RULES = {Rule.ACTION_SOURCES}


@dataclass(frozen=True)
class _Sought:
    """One thing to trace: an origin, the scanner's flag or a quarantine."""

    origin: str | None = None
    quarantine: bool = False

    def was_in(self, record: StoredRecord, read: Event | None) -> bool:
        """Whether the record had this taint when it was `read`, which may be before an endorsement."""
        standing = record.state.standing
        if self.quarantine:
            return bool(standing.quarantines)
        if self.origin == PEER and record.content.audience != OWN:
            return read is not None and PEER in read.body.get("origins", ())
        was_endorsed = read is not None and REVIEWED in read.body.get("origins", ())
        label = standing.inherited if was_endorsed else standing.label
        return self.origin in label.origins if self.origin else label.flagged

    def came_with(self, event: Event) -> bool:
        if self.origin:
            return event.body.get("source") == self.origin
        return not self.quarantine and bool(event.body.get("flagged")) and "action" not in event.body


def explain(operation: Operation, seq: int) -> Explanation:
    tracer = _Tracer(operation)
    if (event := tracer.event(seq)) is None:
        raise NotFound(
            f"This tenant has no event {seq}, or a sweep trimmed it. See `governed-memory audit list`."
        )
    trails = [trail for taint in _taints(operation, event) if (trail := tracer.trail(event, taint))]
    read = _read_before(operation, event) if "action" in event.body else ()
    operation.audit(PERMITTED, explained=seq, records=[each.id for each in read if each.record])
    return Explanation(event, _summary(operation, event), tuple(trails), event.body.get("remedy", ""), read)


def _read_before(operation: Operation, event: Event) -> tuple[Reading, ...]:
    read = read_before(operation, [event.body.get("conversation", "")], event.seq)
    records = {record.id: present(operation, record) for record in operation.ledger.records.get_many(read)}
    return tuple(Reading(id, read[id], records.get(id)) for id in sorted(read, key=read.__getitem__))


def _summary(operation: Operation, event: Event) -> str:
    body = event.body
    what = (
        f"the action {_quoted(body['action'])}"
        if "action" in body
        else f"the call {_quoted(event.operation)}"
    )
    who = _quoted(operation.ledger.people.name(event.actor) or event.actor)
    sentences = [
        f"Event {event.seq}: {what} by {who} was {_OUTCOMES[event.verdict]} under the rule {event.rule}."
    ]
    if "would" in body:
        sentences.append(f"Outside monitor mode it would have been {_OUTCOMES[body['would']]}.")
    sentences.append(body.get("reason", ""))
    sentences += [
        f"The rule {rule} withheld {count} record(s)." for rule, count in body.get("withheld", {}).items()
    ]
    if event.policy != operation.policy.hash:
        sentences.append("It was decided under another policy than the one now in force.")
    return " ".join(filter(None, sentences))


def _taints(operation: Operation, event: Event) -> Iterator[_Sought]:
    causes, policy = set(event.body.get("causes", ())), operation.policy
    # Under another policy, any origin may have been the one that counted.
    every_origin = bool(causes) and (event.policy != policy.hash or not causes.isdisjoint(_SOURCE_RULES))
    origins = event.body.get("origins", ())
    # Where arguments failed, the origins that showed their values are the ones to trace.
    showed = {source for argument in event.body.get("arguments", ()) for source in argument["sources"]}
    culprits = [origin for origin in origins if policy.source_behind(origin) in showed - {USER}]
    for origin in origins if every_origin else culprits or origins:
        if policy.trust_in_origin(origin) is not Trust.TRUSTED or (every_origin and origin != "agent"):
            yield _Sought(origin)
    if event.body.get("flagged"):
        yield _Sought()
    if not causes.isdisjoint(_QUARANTINE_RULES):
        yield _Sought(quarantine=True)


class _Tracer:
    def __init__(self, operation: Operation) -> None:
        self._ledger = operation.ledger
        self._key = operation.call.core.ledger.keyring.signing.public_key()

    def event(self, seq: int) -> Event | None:
        """The event with that number, or None if it was trimmed."""
        link = self._ledger.tenant.link(seq)
        return link and present_signed(self._key, self._ledger.tenant.name, link)

    def trail(self, event: Event, taint: _Sought) -> tuple[str, ...]:
        """The steps from an event back to where a taint came in, following the earliest flow first."""
        start = (
            event.records[0]
            if event.operation == "write" and event.records
            else event.body.get("conversation")
        )
        if start is None:
            return ()
        # An action is judged before its own output is observed.
        before = event.seq - ("action" in event.body)
        steps: list[tuple[str, int]] = []
        pending: list[tuple[str, int, int, bool]] = [(start, before, -1, False)]
        visited = {start}
        while pending:
            node, until, last, arrived = pending.pop()
            if (source := None if arrived else self._source_in(node, taint)) or arrived:
                return (*_path(steps, last), *filter(None, [source]))
            flows = [flow for flow in self._ledger.flows.into(node) if flow.first <= until]
            for flow in sorted(
                flows, key=lambda flow: (flow.kind is FlowKind.SHARE, flow.first), reverse=True
            ):
                if flow.source not in visited and self._carries(flow, taint):
                    visited.add(flow.source)
                    steps.append((self._describe(flow), last))
                    pending.append(
                        (flow.source, min(until, flow.last), len(steps) - 1, flow.kind is FlowKind.OBSERVE)
                    )
        return ()

    def _source_in(self, id: str, taint: _Sought) -> str | None:
        record = self._ledger.records.get(id)
        if record and taint.quarantine and id in record.state.standing.quarantines:
            return f"Record {id} was quarantined by a reviewer."
        if record and record.content.source == taint.origin:
            return (
                f"Record {id} was written with the source {_quoted(taint.origin)}{_ref(record.content.ref)}."
            )
        if record and taint.origin == PEER and record.content.audience != OWN:
            return f"Record {id} is one member's word in the shared space {_quoted(record.content.audience)}."
        if record and taint == _Sought() and record.content.flagged:
            return f"The injection scanner flagged record {id}."
        return None

    def _carries(self, flow: Flow, taint: _Sought) -> bool:
        if flow.kind is FlowKind.OBSERVE:
            return (event := self.event(flow.first)) is not None and taint.came_with(event)
        if flow.kind in (FlowKind.READ, FlowKind.PARENT):
            record = self._ledger.records.get(flow.source)
            # A purged record has no label left, but the way through it is still there.
            return record is None or taint.was_in(record, self.event(flow.first))
        return True

    def _describe(self, flow: Flow) -> str:
        when = f"At event {flow.first},"
        if flow.kind is FlowKind.READ:
            return f"{when} {self._conversation(flow.target)} read record {flow.source}."
        if flow.kind is FlowKind.WRITE:
            return f"{when} {self._conversation(flow.source)} wrote record {flow.target}."
        if flow.kind is FlowKind.PARENT:
            return f"{when} record {flow.target} was derived from record {flow.source}."
        if flow.kind is FlowKind.SHARE:
            taker, giver = self._conversation(flow.target), self._conversation(flow.source)
            return f"{when} {taker} took on the label of {giver}."
        body = event.body if (event := self.event(flow.first)) else {}
        tool = body.get("tool") or body.get("action")
        what = f"the output of the tool {_quoted(tool)}, which counts as" if tool else "text from"
        conversation = next(self._ledger.conversations.get_many([flow.target]), None)
        ref = self._ledger.flows.observation(conversation, flow.source).ref if conversation else None
        return f"{when} {self._conversation(flow.target)} saw {what} {_quoted(body['source'])}{_ref(ref)}."

    def _conversation(self, id: str) -> str:
        conversation = next(self._ledger.conversations.get_many([id]), None)
        return (
            f"conversation {_quoted(conversation.body.name)}"
            if conversation
            else "a conversation since cleared"
        )


def _path(steps: list[tuple[str, int]], last: int) -> list[str]:
    path = []
    while last >= 0:
        step, last = steps[last]
        path.append(step)
    return path[::-1]


def _ref(ref: str | None) -> str:
    return f" (ref {_quoted(ref)})" if ref else ""


def _quoted(name: str | None) -> str:
    return json.dumps(name, ensure_ascii=False)
