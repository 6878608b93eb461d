"""A decision is a value: the same one goes to the caller, the audit chain, the span and the log."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from enum import StrEnum


class Verdict(StrEnum):
    ALLOW = "allow"
    WITHHOLD = "withhold"
    HOLD = "hold"
    DENY = "deny"


class Rule(StrEnum):
    """Stable names for the rules. They are stored in audit events, so none is ever renamed."""

    PERMITTED = "permitted"
    GATE_FAILED = "gate.failed"
    ROLE_REQUIRED = "role.required"
    CREDENTIAL_USER = "credential.user"
    CREDENTIAL_PURPOSE = "credential.purpose"
    CREDENTIAL_SOURCE = "credential.source"
    CREDENTIAL_OPTION = "credential.option"
    CONVERSATION_OWNER = "conversation.owner"
    CONVERSATION_CLEARED = "conversation.cleared"
    CONVERSATION_ERASED = "conversation.erased"
    SPACE_MEMBERSHIP = "space.membership"
    SPACE_SENSITIVE = "space.sensitive"
    SPACE_PRIVATE_READ = "space.private_read"
    SENSITIVE_DENIED = "sensitive.denied"
    TRUST_UNTRUSTED = "trust.untrusted"
    TRUST_FLAGGED = "trust.flagged"
    TRUST_UNVERIFIED = "trust.unverified"
    PURPOSE_MISMATCH = "purpose.mismatch"
    PURPOSE_SOURCES = "purpose.sources"
    PURPOSE_NONE_LEFT = "purpose.none_left"
    RECORD_QUARANTINED = "record.quarantined"
    RECORD_EXPIRED = "record.expired"
    RECORD_ABSENT = "record.absent"
    VERSION_LESS_TRUSTED = "version.less_trusted"
    VERSION_QUARANTINED = "version.quarantined"
    VERSION_OFF_PURPOSE = "version.off_purpose"
    VERSION_PUBLISHED = "version.published"
    VERSION_PEER = "version.peer"
    VERSION_REPEAT = "version.repeat"
    SLOT_CONFIRM = "slot.confirm"
    SLOT_BUDGET = "slot.budget"
    CONFLICT_OUTRANKED = "conflict.outranked"
    CONFLICT_REVIEW = "conflict.review"
    ACTION_UNPRIVILEGED = "action.unprivileged"
    ACTION_TRUSTED = "action.trusted"
    ACTION_WITHIN_LIMITS = "action.within_limits"
    ACTION_VOUCHED = "action.vouched"
    ACTION_RESUMED = "action.resumed"
    ACTION_TAINTED = "action.tainted"
    ACTION_QUARANTINED = "action.quarantined"
    ACTION_SOURCES = "action.sources"
    ACTION_ROLES = "action.roles"
    ACTION_DISPUTED = "action.disputed"
    ACTION_LOW_CONFIDENCE = "action.low_confidence"
    ACTION_STALE = "action.stale"
    ACTION_TOO_OLD = "action.too_old"
    ACTION_JUST_CHANGED = "action.just_changed"
    REVIEW_REQUESTED = "review.requested"
    REVIEW_OPEN = "review.open"
    REVIEW_APPROVED = "review.approved"
    REVIEW_REJECTED = "review.rejected"
    REVIEW_LAPSED = "review.lapsed"

    def __repr__(self) -> str:
        return repr(self.value)


_MONITORABLE = frozenset(
    {
        Rule.TRUST_UNTRUSTED,
        Rule.TRUST_FLAGGED,
        Rule.PURPOSE_MISMATCH,
        Rule.PURPOSE_SOURCES,
        Rule.PURPOSE_NONE_LEFT,
        Rule.VERSION_LESS_TRUSTED,
        Rule.VERSION_OFF_PURPOSE,
        Rule.ACTION_TAINTED,
        Rule.ACTION_SOURCES,
        Rule.ACTION_ROLES,
        Rule.ACTION_DISPUTED,
        Rule.ACTION_LOW_CONFIDENCE,
        Rule.ACTION_STALE,
        Rule.ACTION_TOO_OLD,
        Rule.ACTION_JUST_CHANGED,
        Rule.REVIEW_OPEN,
    }
)


class Check(StrEnum):
    """What an action's argument can fail. Like rules, these are stored in audit events."""

    FROM = "from"
    LINKS_FROM = "links_from"
    NOT_FROM = "not_from"
    LIMITS = "limits"
    REQUIRED = "required"
    UNLISTED = "unlisted"

    def __repr__(self) -> str:
        return repr(self.value)


@dataclass(frozen=True)
class Sighting:
    """One place where a conversation saw a value.

    Attributes:
        recalled: A record carried it, and that record's writer had seen it in `source`.
        vouches: It counts as from `source`. An error, flagged text or an echo of a tool's input does not.
    """

    source: str
    tool: str | None = None
    recalled: bool = False
    vouches: bool = True


@dataclass(frozen=True)
class FailedArgument:
    """An argument that did not vouch for its action, and where its first failing value was seen."""

    name: str
    check: Check
    seen_in: tuple[Sighting, ...] = ()


@dataclass(frozen=True)
class Cause:
    """One objection of one rule."""

    rule: Rule
    reason: str
    remedy: str = ""
    failed_arguments: tuple[FailedArgument, ...] = ()


@dataclass(frozen=True)
class Decision:
    """What a gate decided. True only when it allows.

    Attributes:
        remedy: The line of policy, or the call, that would change the outcome.
        causes: Every rule that objected; `rule` is the first of them.
        would: In monitor mode, the verdict that enforcing would have given.
        event: The sequence number of its audit event.
        failed_arguments: For an action in a tainted conversation, the arguments that failed their rules.
    """

    verdict: Verdict
    rule: Rule
    reason: str = ""
    remedy: str = ""
    causes: tuple[Rule, ...] = ()
    would: Verdict | None = None
    review_id: str | None = None
    event: int | None = None
    failed_arguments: tuple[FailedArgument, ...] = ()

    @property
    def allowed(self) -> bool:
        return self.verdict is Verdict.ALLOW

    def under_review(self, review_id: str | None) -> "Decision":
        """The same decision, naming the review that it opened or met."""
        return replace(self, review_id=review_id)

    def audited(self, event: int | None) -> "Decision":
        """The same decision, naming its audit event."""
        return replace(self, event=event)

    def __bool__(self) -> bool:
        return self.allowed

    def __str__(self) -> str:
        outcome = f"would {self.would}" if self.would else self.verdict
        return " ".join(filter(None, [f"{outcome} [{self.rule}]", self.reason, self.remedy]))


PERMITTED = Decision(Verdict.ALLOW, Rule.PERMITTED)


def gate_failed(error: Exception) -> Decision:
    """The denial for a gate or a scanner that raised."""
    cause = Cause(Rule.GATE_FAILED, f"A gate raised {type(error).__name__}, so nothing is allowed.")
    return decide(Verdict.DENY, [cause])


def decide(verdict: Verdict, causes: Sequence[Cause], *, monitor: bool = False) -> Decision:
    """Give `verdict` if any cause is in force; monitor mode only notes trust, purpose and action causes."""
    if not causes:
        return PERMITTED
    in_force = [cause for cause in causes if not (monitor and cause.rule in _MONITORABLE)]
    stated = in_force or causes
    return Decision(
        verdict if in_force else Verdict.ALLOW,
        stated[0].rule,
        reason=" ".join(cause.reason for cause in stated),
        remedy=" ".join(filter(None, (cause.remedy for cause in stated))),
        causes=tuple(cause.rule for cause in stated),
        would=None if in_force else verdict,
        failed_arguments=tuple(each for cause in stated for each in cause.failed_arguments),
    )
