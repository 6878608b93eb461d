"""Reviews: their kinds and states, and what asking again or approving one does."""

from collections.abc import Collection
from dataclasses import dataclass
from enum import StrEnum
from typing import NamedTuple

from governed_memory.kernel.decisions import Cause, Decision, Rule, Verdict, decide
from governed_memory.kernel.labels import Standing

REJECTED = Decision(Verdict.DENY, Rule.REVIEW_REJECTED)
LAPSED = Decision(Verdict.DENY, Rule.REVIEW_LAPSED)


class ReviewKind(StrEnum):
    WRITE = "write"
    DELETE = "delete"
    PURGE = "purge"
    ACTION = "action"


class ReviewStatus(StrEnum):
    OPEN = "open"
    APPROVED = "approved"
    SPENT = "spent"
    REJECTED = "rejected"
    LAPSED = "lapsed"


class EarlierReview(NamedTuple):
    """The last review of the same request in the same conversation."""

    id: str
    status: ReviewStatus
    causes: tuple[Rule, ...]


@dataclass(frozen=True)
class Approval:
    """What approving a review does.

    Attributes:
        endorses: The held write becomes trusted. An approval clears only what the reviewer was asked about.
    """

    decision: Decision
    endorses: bool = False


def may_ask_again(*, rejected: bool) -> Decision:
    """Deny a request that a reviewer has already rejected."""
    cause = Cause(Rule.REVIEW_REJECTED, "A reviewer rejected this very request.")
    return decide(Verdict.DENY, [cause] * rejected)


def may_hold(hold: Decision, earlier: EarlierReview | None) -> Decision:
    """A denial if the change was rejected before. Otherwise the hold, with its review if one is open."""
    if earlier is None:
        return hold
    if earlier.status is ReviewStatus.REJECTED:
        return may_ask_again(rejected=True).under_review(earlier.id)
    is_open = earlier.status is ReviewStatus.OPEN and earlier.causes == hold.causes
    return hold.under_review(earlier.id) if is_open else hold


def may_approve(
    causes: Collection[Rule],
    *,
    held: Standing | None = None,
    expired: bool = False,
    displaces: bool = False,
    asker_quarantined: bool = False,
    target_quarantined: bool = False,
) -> Approval:
    """Refuse an approval that would take a good record away and leave nothing readable in its place.

    Args:
        causes: What the reviewer was asked about.
        held: The write that waits, if the review is of one.
        expired: That write's time has run out.
        displaces: The change would replace or remove a record.
        asker_quarantined: The conversation that asked for it has read a record that is now quarantined.
        target_quarantined: The record that it would change is in quarantine.
    """
    objections = []
    if displaces and target_quarantined and Rule.VERSION_QUARANTINED not in causes:
        reason = "The record that it would change was quarantined after the review was opened."
        objections.append(Cause(Rule.VERSION_QUARANTINED, reason, "Reject it, or release the quarantine."))
    if expired:
        reason = "The held write has expired, and would only displace the current record."
        objections.append(Cause(Rule.RECORD_EXPIRED, reason, "Reject it."))
    if held is not None:
        is_poisoned = bool(held.quarantines)
    else:
        is_poisoned = asker_quarantined and Rule.VERSION_QUARANTINED not in causes
    if displaces and is_poisoned and not objections:
        reason = "The held change comes from quarantined text, and would displace the current record."
        objections.append(Cause(Rule.VERSION_QUARANTINED, reason, "Reject it, or release the quarantine."))
    if objections:
        return Approval(decide(Verdict.DENY, objections))
    return Approval(Decision(Verdict.ALLOW, Rule.REVIEW_APPROVED), Rule.VERSION_LESS_TRUSTED in causes)
