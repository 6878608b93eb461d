"""What `remember` did with each fact."""

from dataclasses import dataclass
from enum import StrEnum

from governed_memory.kernel.decisions import Decision
from governed_memory.results import Record


class Outcome(StrEnum):
    ADDED = "added"
    SUPERSEDED = "superseded"
    RETRACTED = "retracted"
    REPEATED = "repeated"
    HELD = "held"
    REFUSED = "refused"
    IGNORED = "ignored"


@dataclass(frozen=True)
class Change:
    """One fact of a message, what happened to it, and why.

    Attributes:
        record: What was written, is held, or was there already.
        previous: What was superseded or retracted, or would be on approval, if it was read.
        decision: What the gates said, if they were asked.
    """

    outcome: Outcome
    reason: str
    record: Record | None = None
    previous: Record | None = None
    decision: Decision | None = None
