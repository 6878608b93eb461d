"""The read gate: which records of its own spaces a conversation may see, and how much of them."""

from dataclasses import dataclass, replace
from typing import NamedTuple

from governed_memory.kernel.decisions import Cause, Decision, Rule, Verdict, decide
from governed_memory.kernel.labels import ANY, Label, Standing, Status, Taint, Trust
from governed_memory.kernel.policy import PEER, Policy
from governed_memory.kernel.remedies import RELEASE, describe_doubt, listed, to_reach, toml_key

_SPEAKERS = frozenset({"user", "agent"})
_PAST_VERSIONS = frozenset({Status.SUPERSEDED, Status.RETRACTED})
_EXPIRED = Cause(Rule.RECORD_EXPIRED, "It has expired.", "Write it with a later expiry.")
_QUARANTINED = Cause(Rule.RECORD_QUARANTINED, "It is quarantined.", RELEASE)
_UNVERIFIED = Cause(
    Rule.TRUST_UNVERIFIED,
    "It is not trusted, and the read asked for trusted records.",
    "Leave out trusted_only.",
)
# Whoever learns one of these can misuse it, and a model repeats what it is shown. An e-mail address, a phone
# number or an allergy is what an assistant is asked to remember, so those kinds are only labelled.
_SECRETS = frozenset({"credential", "card", "iban", "us_ssn", "cn_id"})


@dataclass(frozen=True)
class Reader:
    policy: Policy
    purpose: str | None
    include_untrusted: bool = False
    include_history: bool = False
    trusted_only: bool = False


class Relation(NamedTuple):
    """How a record stands to this conversation, now.

    Attributes:
        own: The conversation wrote it.
        shadowed: The conversation's own change to it is waiting for review.
        by_peer: Another user wrote it, which can only be so in a shared space.
    """

    own: bool = False
    shadowed: bool = False
    expired: bool = False
    by_peer: bool = False


def as_read(standing: Standing, relation: Relation) -> Standing:
    """The record as this reader gets it: what another user or their agent said has the origin `@peer`."""
    if relation.by_peer and not _SPEAKERS.isdisjoint(standing.label.origins):
        return replace(standing, label=standing.label.join(Label(frozenset({PEER}))))
    return standing


def may_read(reader: Reader, standing: Standing, relation: Relation) -> Decision | None:
    """Allow or withhold a record. None means that it is not there for this reader, and is not counted."""
    if not _is_present(reader, standing.status, relation):
        return None
    causes = _standing_causes(standing, expired=relation.expired)
    causes += purpose_causes(reader.policy, reader.purpose, standing.label)
    label = as_read(standing, relation).inherited
    if not (relation.own or reader.include_untrusted):
        causes += _trust_causes(reader.policy, label)
    if reader.trusted_only and reader.policy.trust(label) is not Trust.TRUSTED:
        causes.append(_UNVERIFIED)
    return decide(Verdict.WITHHOLD, causes, monitor=reader.policy.monitor)


def may_be_recalled(policy: Policy, standing: Standing, *, expired: bool = False) -> Decision:
    """Whether any later conversation, with the best purpose for it, could read such a record."""
    label = standing.label
    objections = [purpose_causes(policy, purpose, label) for purpose in sorted(label.purposes)]
    causes = _standing_causes(standing, expired=expired)
    causes += objections[0] if objections and all(objections) else []
    return decide(Verdict.WITHHOLD, causes + _trust_causes(policy, label), monitor=policy.monitor)


def may_lose_its_label(policy: Policy, taint: Taint) -> Decision:
    """Deny sending text to a store that keeps no labels, if this memory would withhold it."""
    causes = [_QUARANTINED] * bool(taint.quarantines) + _trust_causes(policy, taint.label)
    return decide(Verdict.DENY, causes, monitor=policy.monitor)


def purpose_causes(policy: Policy, purpose: str | None, label: Label) -> list[Cause]:
    """What stands against using text with this label for this purpose."""
    if ANY not in label.purposes and purpose not in label.purposes:
        reason = f"It serves only the purposes {listed(label.purposes)}."
        remedy = 'Call with such a purpose, or write it for purposes that include yours ("*" for any).'
        return [Cause(Rule.PURPOSE_MISMATCH, reason, remedy)]
    if purpose not in policy.purposes or (permitted := policy.purposes[purpose].sources) is None:
        return []
    if outside := policy.origins_outside(label, (*permitted, PEER)):
        line = f"[purposes.{toml_key(purpose)}] sources = {listed({*permitted, *outside})}"
        reason = f"Text from {listed(outside)} may not serve this purpose."
        return [Cause(Rule.PURPOSE_SOURCES, reason, f"Policy that would change this: {line}.")]
    return []


def _standing_causes(standing: Standing, *, expired: bool) -> list[Cause]:
    return [_QUARANTINED] * bool(standing.quarantines) + [_EXPIRED] * expired


def _trust_causes(policy: Policy, label: Label) -> list[Cause]:
    if policy.trust(label) is not Trust.UNTRUSTED:
        return []
    rule = Rule.TRUST_FLAGGED if label.flagged else Rule.TRUST_UNTRUSTED
    reason = f"Text {describe_doubt(policy, label, Trust.UNVERIFIED)} is untrusted, and is not recalled."
    return [Cause(rule, reason, to_reach(policy, label, Trust.UNVERIFIED))]


def _is_present(reader: Reader, status: Status, relation: Relation) -> bool:
    if status is Status.HELD:
        return relation.own
    if status is Status.ACTIVE:
        return reader.include_history or not relation.shadowed
    return reader.include_history and status in _PAST_VERSIONS


def may_fit_budget(policy: Policy, tokens: int, max_tokens: int | None = None) -> Decision:
    """Deny critical records that exceed the policy's budget, or the caller's, since they are never cut."""
    budget = policy.critical.max_tokens if max_tokens is None else max_tokens
    setting = "the policy's [critical] max_tokens" if max_tokens is None else "the call's max_tokens"
    reason = f"The text of critical slots takes {tokens:,} tokens, and the budget is {budget:,}."
    cause = Cause(Rule.SLOT_BUDGET, reason, f"Shorten it, or raise {setting}.")
    return decide(Verdict.DENY, [cause] * (tokens > budget))


def masked_kinds(policy: Policy) -> frozenset[str]:
    """Secrets and account numbers, and every kind that the policy now refuses to store as it is.

    Monitor mode masks too, since enforcing later cannot take back what a model was shown.
    """
    unstorable = {kind for kind, handling in policy.sensitive.kinds.items() if handling in ("redact", "deny")}
    return (_SECRETS | unstorable) - policy.sensitive.ignored
