"""The gate for changes: whether a write, a delete or a purge takes effect, and which effect it has."""

import json
import math
from collections.abc import Iterable, Mapping
from dataclasses import KW_ONLY, dataclass, field, replace
from enum import StrEnum
from hashlib import sha256
from itertools import chain, takewhile

from governed_memory.kernel.access import PUBLISHER, is_publishing, reaches_no_further
from governed_memory.kernel.decisions import PERMITTED, Cause, Decision, Rule, Verdict, decide
from governed_memory.kernel.labels import ANY, LIVE, ONCE_CURRENT, Label, Standing, Status, Taint, Trust
from governed_memory.kernel.names import OWN, TENANT
from governed_memory.kernel.policy import PEER, Policy
from governed_memory.kernel.principal import Principal
from governed_memory.kernel.reads import Reader, Relation, as_read, may_read, purpose_causes
from governed_memory.kernel.remedies import (
    RELEASE,
    describe_doubt,
    listed,
    sensitive_lines,
    to_reach,
    toml_key,
)
from governed_memory.kernel.reviews import ReviewKind

ABSENT = Decision(Verdict.ALLOW, Rule.RECORD_ABSENT, "There is nothing to remove.")
_REPEAT = Decision(Verdict.ALLOW, Rule.VERSION_REPEAT)
_REQUESTED = Cause(
    Rule.REVIEW_REQUESTED,
    "The writer asked for a review, as it does for a fact that is unclear.",
    "Approve or reject it.",
)
_PEERS_RECORD = Cause(
    Rule.VERSION_PEER,
    "It would destroy what another user wrote.",
    "Approve it, or delete the record, which keeps its history.",
)
_CONTACT_DETAILS = frozenset({"email", "phone"})


@dataclass(frozen=True)
class Version:
    """One stored version of a key.

    Attributes:
        published: A publisher wrote it to a shared space.
        deadline: When it expires, in seconds since 1970.
    """

    standing: Standing
    relation: Relation = field(default_factory=Relation)
    _: KW_ONLY
    text: str = ""
    metadata: Mapping[str, object] = field(default_factory=dict)
    source: str = ""
    key: str | None = None
    number: int = 1
    published: bool = False
    index: bool | str = True
    deadline: float = math.inf
    audience: str | None = None

    @property
    def is_current(self) -> bool:
        return self.standing.status is Status.ACTIVE and not self.relation.expired


@dataclass(frozen=True)
class Key:
    """What is stored under a key. Writes with no key share one if their `repeat_digest` is the same.

    Attributes:
        last: The version that is current, or was until it expired or was deleted.
        earlier: The versions that were current before it, newest first. A gate reads them at most once.
    """

    last: Version | None
    earlier: Iterable[Version] = ()

    @property
    def current(self) -> Version | None:
        return self.last if self.last and self.last.is_current else None


@dataclass(frozen=True)
class Change:
    """`author` is all that the change draws on, and `hold` asks for a review whatever the rules say."""

    author: Taint
    source: str
    audience: str = OWN
    hold: bool = False


@dataclass(frozen=True, kw_only=True)
class Write(Change):
    """`labelling` is what `label_write` decided, which in monitor mode may note a denial."""

    text: str
    metadata: Mapping[str, object] = field(default_factory=dict)
    has_key: bool = True
    reinforce: bool = False
    index: bool | str = True
    deadline: float = math.inf
    labelling: Decision = PERMITTED


@dataclass(frozen=True, kw_only=True)
class Removal(Change):
    """A delete or a purge. `named` is the version that the caller pointed at, by its id or by its key."""

    kind: ReviewKind
    named: Standing
    by_id: bool = False


class Effect(StrEnum):
    STORE = "store"  # a new current version
    REINFORCE = "reinforce"  # count a repeat on the current one
    RETRACT = "retract"  # retire the current one, and keep the history
    PURGE = "purge"  # destroy every version
    WITHDRAW = "withdraw"  # take back a write that never took effect
    HOLD = "hold"  # wait for a reviewer


@dataclass(frozen=True)
class Outcome:
    """A decision about a change, and what the ledger is to do. The flags are a repeat's.

    Attributes:
        prolongs: The record takes the repeat's expiry, if that is later.
        confirms: The record counts as fresh again.
        shows: The writer may see the record. Otherwise they get back only what they wrote.
        reads: The writer's conversation takes on the record's label.
    """

    decision: Decision
    effect: Effect
    _: KW_ONLY
    prolongs: bool = False
    confirms: bool = False
    shows: bool = False
    reads: bool = False


def may_write(policy: Policy, principal: Principal, write: Write, key: Key) -> Outcome:
    """Store a write, count it as a repeat of the current version, or hold it."""
    current = key.current
    causes = _sharing_causes(policy, principal, write)
    if current:
        causes += _version_causes(policy, principal, write, [current])
        if _buries(write, current):
            causes += _removal_causes(policy, write, current, key)
    causes += [_REQUESTED] * write.hold
    decision = _held_for(policy, causes)
    contested = _contest_causes(policy, write, key.last) if write.has_key else []
    if current and (repeat := _repeat(policy, principal, write, current, decision, bool(contested))):
        return repeat
    # A more trusted writer of the same value changes nothing that a slot or a conflict protects.
    if contested and not (current and _same_value(write, current) and _outranks(policy, write, current)):
        decision = _held_for(policy, causes + contested)
    if not decision.allowed:
        return Outcome(decision, Effect.HOLD)
    return Outcome(write.labelling if write.labelling.would else decision, Effect.STORE)


def may_remove(policy: Policy, principal: Principal, removal: Removal, key: Key) -> Outcome:
    """Delete or purge a key, withdraw a write that never took effect, or hold the removal."""
    is_purge, last = removal.kind is ReviewKind.PURGE, key.last
    is_stored = last is not None and (is_purge or last.standing.status is Status.ACTIVE)
    if last is None or (removal.named.status not in ONCE_CURRENT and (removal.by_id or not is_stored)):
        return Outcome(PERMITTED, Effect.WITHDRAW)
    if is_purge:
        targets = [version for version in chain([last], key.earlier) if not version.relation.expired]
        causes = _trust_causes(policy, removal, targets)
        if any(each.relation.by_peer for each in targets) and not is_publishing(principal, removal.audience):
            causes.append(_PEERS_RECORD)
    else:
        targets = [last] if last.is_current else []
        causes = _removal_causes(policy, removal, last, key) if targets else []
    causes = _version_causes(policy, principal, removal, targets) + causes + [_REQUESTED] * removal.hold
    decision = _held_for(policy, causes + _contest_causes(policy, removal, last))
    if not decision.allowed:
        return Outcome(decision, Effect.HOLD)
    return Outcome(decision, Effect.PURGE if is_purge else Effect.RETRACT)


def can_be_named(standing: Standing, relation: Relation, kind: ReviewKind) -> bool:
    """Whether a delete or a purge finds this version. Another conversation's held write is not there."""
    was_visible = standing.status in ONCE_CURRENT or relation.own
    return was_visible and (kind is ReviewKind.PURGE or standing.status in LIVE)


def is_at_version(reader: Reader, seen: Version | None, number: int) -> bool:
    """Whether `if_version` holds. A withheld record also passes for 0, since it looks absent."""
    if seen is None:
        return number == 0
    return number == seen.number or (number == 0 and not may_read(reader, seen.standing, seen.relation))


def repeat_digest(text: str, metadata: object, kind: str | None, index: bool | str, label: Label) -> str:
    """Equal for writes with no key that repeat each other: the same text exactly, and all else alike."""
    labelled = [sorted(label.origins), sorted(label.purposes), sorted(label.sensitivity), label.flagged]
    return sha256(json.dumps([text, metadata, kind, index, labelled], sort_keys=True).encode()).hexdigest()


def _repeat(
    policy: Policy, principal: Principal, write: Write, current: Version, decision: Decision, contested: bool
) -> Outcome | None:
    """The outcome if the write only repeats the current version. `decision` is on replacing that."""
    if write.text != current.text or write.hold or current.standing.quarantines:
        return None
    if current.audience not in (None, write.audience):
        return None  # As a repeat it would keep its old readers.
    if write.audience != TENANT and is_publishing(principal, write.audience) and not current.published:
        # As a repeat it would stay a member's record, which any member may change.
        return None
    relation = current.relation._replace(shadowed=False)
    is_readable = bool(may_read(Reader(policy, principal.purpose), current.standing, relation))
    if write.has_key:
        stored = current.standing.label.purposes
        is_asked_for = write.reinforce and (ANY in stored or write.author.label.purposes <= stored)
        # As a new version, the same value would bring its own source and author, and free the next change.
        keeps_contest = contested and _same_value(write, current) and decision.allowed
        # The record's label and metadata may not be the writer's, so returning it is a read.
        if not (is_asked_for or keeps_contest) or not is_readable or _outranks(policy, write, current):
            return None
    is_settled = not contested or (
        _same_value(write, current) and not policy.settles_conflicts_in(write.audience)
    )
    return Outcome(
        write.labelling if write.labelling.would else _REPEAT,
        Effect.REINFORCE,
        prolongs=decision.allowed and is_settled,
        confirms=policy.trust(write.author.label).rank >= policy.trust(current.standing.inherited).rank,
        shows=is_readable,
        reads=write.has_key,
    )


def _same_value(change: Change, version: Version) -> bool:
    return isinstance(change, Write) and (change.text, change.metadata) == (version.text, version.metadata)


def _outranks(policy: Policy, write: Write, version: Version) -> bool:
    return policy.trust(write.author.label).rank > policy.trust(version.standing.inherited).rank


def _buries(write: Write, current: Version) -> bool:
    """Whether the write hides the key from some who found it before, which for them is a delete."""
    stored = current.standing.label
    return (
        write.deadline < current.deadline
        or not reaches_no_further(current.audience or write.audience, write.audience)
        or _searchability(write.index) < _searchability(current.index)
        or write.author.label.join(stored).purposes != stored.purposes
    )


def _searchability(index: bool | str) -> int:
    """A record is found by its own text, by another text, or not at all."""
    return 2 if index is True else 1 if index else 0


def _held_for(policy: Policy, causes: list[Cause]) -> Decision:
    return decide(
        Verdict.HOLD, list({cause.rule: cause for cause in causes}.values()), monitor=policy.monitor
    )


def _sharing_causes(policy: Policy, principal: Principal, write: Write) -> list[Cause]:
    if write.audience == OWN:
        return []
    causes = []
    kinds = policy.sensitivity(write.author.label)
    if kinds := kinds - _CONTACT_DETAILS if is_publishing(principal, write.audience) else kinds:
        reason = f"It is sensitive ({listed(kinds)}), and the space is shared."
        line = sensitive_lines(policy, kinds, "ignore")
        remedy = f"Keep it in the user's space, or approve it. If anyone may see such data: {line}."
        causes.append(Cause(Rule.SPACE_SENSITIVE, reason, remedy))
    if outside := {each for each in write.author.audiences if not reaches_no_further(write.audience, each)}:
        reason = f"It draws on the spaces {listed(outside)}, which its readers may not see."
        remedy = "Write it from a conversation that read only that space and the tenant's, or approve it."
        causes.append(Cause(Rule.SPACE_PRIVATE_READ, reason, remedy))
    return causes


def _version_causes(
    policy: Policy, principal: Principal, change: Change, targets: list[Version]
) -> list[Cause]:
    """What stands against replacing these versions."""
    # In a user's own space unverified text may replace trusted: the history stays, and readers are tainted.
    is_lenient = change.audience == OWN and not policy.spaces.protect_trusted
    causes = _trust_causes(policy, change, targets, Trust.UNVERIFIED if is_lenient else Trust.TRUSTED)
    for target in targets:
        if target.standing.quarantines or change.author.quarantines:
            reason = "The record, or something that this conversation read, is quarantined."
            causes.append(Cause(Rule.VERSION_QUARANTINED, reason, RELEASE))
        if objections := purpose_causes(policy, principal.purpose, target.standing.label):
            reason = "The record to be changed does not serve this purpose."
            causes.append(Cause(Rule.VERSION_OFF_PURPOSE, reason, objections[0].remedy))
        if target.published and not is_publishing(principal, change.audience):
            remedy = f'Approve it, or give the caller the role "{PUBLISHER}".'
            causes.append(Cause(Rule.VERSION_PUBLISHED, "A publisher wrote the record.", remedy))
    return causes


def _removal_causes(policy: Policy, change: Change, current: Version, key: Key) -> list[Cause]:
    """What stands against leaving the key empty.

    All versions since the last delete count. Otherwise a trusted record could be replaced, then deleted.
    """
    if policy.trust(change.author.label) is Trust.TRUSTED:
        return []
    replaced = takewhile(lambda version: version.standing.status is Status.SUPERSEDED, key.earlier)
    return _trust_causes(policy, change, [current, *(each for each in replaced if not each.relation.expired)])


def _trust_causes(
    policy: Policy, change: Change, targets: Iterable[Version], at_most: Trust = Trust.TRUSTED
) -> list[Cause]:
    """A change needs the trust of each version that it displaces, up to `at_most`."""
    for target in targets:
        author = change.author.label
        if PEER in as_read(target.standing, target.relation).label.origins:
            # Members may read and then correct each other's notes.
            author = replace(author, origins=author.origins - {PEER})
        needed = min(policy.trust(target.standing.inherited), at_most, key=lambda level: level.rank)
        if policy.trust(author).rank < needed.rank:
            reason = f"Text {describe_doubt(policy, author, needed)} would displace a more trusted record."
            return [Cause(Rule.VERSION_LESS_TRUSTED, reason, to_reach(policy, author, needed))]
    return []


def _contest_causes(policy: Policy, change: Change, last: Version | None) -> list[Cause]:
    """What the policy's slots, and its rule for conflicts, say against following or removing `last`."""
    if last is None:
        return []
    causes = []
    found = policy.slot(last.key) if last.key else None
    renews = last.standing.status is Status.ACTIVE and last.relation.expired and _same_value(change, last)
    if found and found[1].confirm and not renews:
        remedy = f"Approve it, or set the policy [slots.{toml_key(found[0])}] confirm = false."
        causes.append(Cause(Rule.SLOT_CONFIRM, "A change to this slot needs a reviewer.", remedy))
    if last.is_current and policy.settles_conflicts_in(change.audience):
        causes += _conflict_causes(policy, change, last)
    return causes


def _conflict_causes(policy: Policy, change: Change, last: Version) -> list[Cause]:
    if policy.conflicts.resolve == "review":
        if not last.relation.by_peer and change.source == last.source:
            return []
        reason = "It would change what another user or source put in a shared space."
        remedy = 'Approve it, or set the policy [conflicts] resolve = "newest".'
        return [Cause(Rule.CONFLICT_REVIEW, reason, remedy)]
    if policy.rank(change.source) <= policy.rank(last.source):
        return []
    reason = f"The source {listed([change.source])} ranks below that of the record it would change."
    return [Cause(Rule.CONFLICT_OUTRANKED, reason, "Approve it, or move it up in [conflicts] ranking.")]
