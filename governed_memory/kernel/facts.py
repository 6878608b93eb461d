"""The trust rules of facts: which stored ones may be read, what counts as evidence, and what may be shared.

Showing a stored fact to the model is a read, so the facts written afterwards inherit its label. Without a
floor, one unverified fact would taint every later one.
"""

from dataclasses import dataclass
from enum import StrEnum

from governed_memory.kernel.decisions import Decision, Rule
from governed_memory.kernel.labels import Label, Status, Trust


@dataclass(frozen=True)
class Floor:
    """The least trust that a fact must have."""

    least: Trust

    def admits(self, trust: Trust) -> bool:
        return trust.rank >= self.least.rank

    @property
    def levels(self) -> list[Trust]:
        return [level for level in Trust if self.admits(level)]


# For a caller who asks for a fact by name. The read gate still applies.
NO_FLOOR = Floor(Trust.UNTRUSTED)
# An inferred preference is trusted though nobody stated it, so nothing less trusted may sway it.
EVIDENCE_FLOOR = Floor(Trust.TRUSTED)


def floor_for(writer: Trust, *, retracts: bool = False) -> Floor:
    """Which known facts a change reads: none below its own trust, unless it must find one to retract it."""
    return NO_FLOOR if retracts else Floor(writer)


def counts_as_evidence(status: Status, trust: Trust) -> bool:
    return status is Status.ACTIVE and EVIDENCE_FLOOR.admits(trust)


def taints_its_facts(screened: Decision) -> bool:
    """Whether a message passes a flag on to its facts. The scanner might miss the model's paraphrase."""
    return Rule.TRUST_FLAGGED in screened.causes


class Stop(StrEnum):
    """Why a text is not written back to a shared space."""

    LASTING = "lasting"
    SENSITIVE = "sensitive"
    PERMISSION = "permission"
    REPEAT = "repeat"


@dataclass(frozen=True)
class Objection:
    stop: Stop
    reason: str
    decision: Decision | None = None


def objection_to_sharing(label: Label) -> Objection | None:
    """Sensitive data is not written back. `label` is what the text would have in its writer's own space."""
    if not label.sensitivity:
        return None
    kinds = ", ".join(sorted(label.sensitivity))
    return Objection(Stop.SENSITIVE, f"It holds or draws on sensitive data ({kinds}).")


def objection_in(*decisions: Decision | None) -> Objection | None:
    """The first of the gates' decisions, on writing a text and on recalling it, that stops a write-back."""
    for decision in decisions:
        if decision is not None and not decision.allowed:
            is_sensitive = decision.rule in (Rule.SENSITIVE_DENIED, Rule.SPACE_SENSITIVE)
            return Objection(Stop.SENSITIVE if is_sensitive else Stop.PERMISSION, decision.reason, decision)
    return None
