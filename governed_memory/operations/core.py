"""The one path that every operation takes."""

import json
from collections.abc import Callable, Iterator, Set
from contextlib import contextmanager
from dataclasses import dataclass, field
from datetime import UTC, datetime
from functools import cached_property, lru_cache
from typing import Any, ParamSpec, TypeVar

from governed_memory.detection.protocol import Scanner
from governed_memory.errors import Denied
from governed_memory.index.hybrid import HybridIndex
from governed_memory.kernel.decisions import Decision, gate_failed
from governed_memory.kernel.labels import Label, RatedLabel, Standing
from governed_memory.kernel.policy import Policy
from governed_memory.kernel.principal import Principal
from governed_memory.ledger.ledger import Ledger
from governed_memory.ledger.record_rows import Viewer
from governed_memory.ledger.transaction import Transaction
from governed_memory.notices import Notices
from governed_memory.operations.vectors import Vectorizer
from governed_memory.telemetry import Measurement, Telemetry

P = ParamSpec("P")
R = TypeVar("R")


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

    def now(self, tenant: str) -> datetime:
        """The time for a tenant, outside any operation."""
        with self.ledger.snapshot(tenant) as ledger:
            return ledger.tenant.not_before_the_chain(self.clock().astimezone(UTC))

    @contextmanager
    def call(self, name: str, principal: Principal, adapter: str | None = None) -> Iterator["Call"]:
        """A denial undoes the call's transaction, and is then audited in one of its own."""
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
        return {
            audience: self.core.ledger.space(who.tenant, audience, who.user) for audience in who.audiences
        }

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
        self.core.notices.tell(self.principal.tenant, operation.notices)


class Operation:
    """One look at the ledger, under one policy, at one time."""

    def __init__(self, call: Call, ledger: Transaction) -> None:
        self.now = ledger.tenant.not_before_the_chain(call.core.clock().astimezone(UTC))
        self.call = call
        self.principal = call.principal
        self.ledger = ledger
        self.policy = stored_policy(ledger.tenant.policy) if ledger.tenant.policy else call.core.policy
        self.events: list[dict[str, Any]] = []
        self.notices: list[tuple[str, Decision]] = []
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

    def rated(self, standing: Standing) -> RatedLabel:
        """Most of the records that one call returns share a label."""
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
    decision = judge(gate, *args, **kwargs)
    if not decision.allowed:
        raise Denied(decision)


@lru_cache(maxsize=1_024)
def stored_policy(canonical: str) -> Policy:
    return Policy.model_validate(json.loads(canonical))
