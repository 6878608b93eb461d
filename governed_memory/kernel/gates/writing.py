"""The write gate: what label a write gets, and whether a change takes effect or waits for review."""

from collections.abc import Iterable, Set
from dataclasses import dataclass, replace

from governed_memory.kernel.decisions import Cause, Decision, Rule, Verdict, decide
from governed_memory.kernel.gates.contests import Contest, contest_causes
from governed_memory.kernel.gates.reading import purpose_causes
from governed_memory.kernel.gates.remedies import describe_doubt, listed, sensitive_lines, to_reach
from governed_memory.kernel.labels import ANY, ANY_PURPOSE, Exposure, Label, Standing, Status, Trust
from governed_memory.kernel.names import OWN, TENANT
from governed_memory.kernel.policy import PEER, Policy

_REQUESTED = Cause(
    Rule.REVIEW_REQUESTED,
    "A review was asked for, by hold=True or by remember for an unclear fact.",
    "Approve or reject it.",
)


@dataclass(frozen=True)
class Claim:
    """What the application and the scanners say about a write."""

    source: str
    purposes: frozenset[str] = frozenset()
    sensitivity: frozenset[str] = frozenset()
    flagged: bool = False
    audience: str = OWN


@dataclass(frozen=True)
class Treatment:
    """The kinds of sensitive data found in a text, by what the policy does with them."""

    labelled: frozenset[str]
    redacted: frozenset[str]
    denied: frozenset[str]
    decision: Decision


def treat_sensitive(
    policy: Policy, kinds: Set[str], subject: str = "It", *, can_redact: bool = True
) -> Treatment:
    """Monitor mode changes nothing here: what was once stored cannot be unstored by enforcing later."""
    labelled, redacted, denied = (
        frozenset(kind for kind in kinds if policy.sensitive.kinds.get(kind, "label") == handling)
        for handling in ("label", "redact", "deny")
    )
    if not can_redact:
        redacted, denied = frozenset(), denied | redacted
    causes = []
    if denied:
        reason = f"{subject} holds sensitive data ({listed(denied)}) that may not be stored."
        line = sensitive_lines(policy, denied, "redact" if can_redact else "label")
        causes.append(Cause(Rule.SENSITIVE_DENIED, reason, f"Leave that out, or set the policy {line}."))
    return Treatment(labelled, redacted, denied, decide(Verdict.DENY, causes, monitor=policy.monitor))


def label_write(
    policy: Policy, purpose: str | None, claim: Claim, inherited: Exposure
) -> tuple[Exposure, Decision]:
    """Join a write's claim with what it inherits from its conversation and its parents."""
    wanted = claim.purposes or frozenset({purpose or ANY})
    wanted = ANY_PURPOSE if ANY in wanted else wanted
    stated = Exposure(Label(purposes=wanted, sensitivity=claim.sensitivity))
    exposure = policy.exposure_to(claim.source, flagged=claim.flagged).join(stated).join(inherited)
    if policy.is_among_peers(claim.audience) and claim.source in ("user", "agent"):
        exposure = exposure.join(policy.exposure_to(PEER))
    causes = []
    if not exposure.label.purposes:
        reason = (
            f"It is for {listed(wanted)}, but what it draws on serves {listed(inherited.label.purposes)}."
        )
        remedy = "Write it from a conversation that has not read such records, or widen their purposes=."
        causes.append(Cause(Rule.PURPOSE_NONE_LEFT, reason, remedy))
        # Monitor mode stores it all the same, so it needs a purpose.
        exposure = replace(exposure, label=replace(exposure.label, purposes=wanted))
    return exposure, decide(Verdict.DENY, causes, monitor=policy.monitor)


def may_change(
    policy: Policy,
    purpose: str | None,
    author: Exposure,
    audience: str,
    targets: Iterable[Standing],
    *,
    adds_text: bool,
    hold: bool = False,
    contest: Contest | None = None,
) -> Decision:
    """Judge a write, delete or purge by `author` that would replace or remove `targets`."""
    causes = _sharing_causes(policy, author, audience) if adds_text else []
    for target in targets:
        causes += _version_causes(policy, purpose, author, audience, target)
    causes += [_REQUESTED] * hold
    causes = list({cause.rule: cause for cause in causes}.values())
    decision = decide(Verdict.HOLD, causes, monitor=policy.monitor)
    if contest is None or not (contested := contest_causes(policy, audience, contest)):
        return decision
    if not (contest.same_value and contest.status is Status.ACTIVE):
        return decide(Verdict.HOLD, causes + contested, monitor=policy.monitor)
    if not decision.allowed or policy.trust(author.label).rank > policy.trust(contest.label).rank:
        return decision
    # As a new version it would bring its own source, author and expiry, and the next change would be free.
    return replace(decision, rule=Rule.VERSION_REPEAT)


def may_ask_again(*, rejected: bool) -> Decision:
    """A rejection stands."""
    return decide(
        Verdict.DENY, [Cause(Rule.REVIEW_REJECTED, "A reviewer rejected this very request.")] * rejected
    )


def approval_endorses(causes: Iterable[Rule]) -> bool:
    """An approval clears only what the reviewer was asked about."""
    return Rule.VERSION_LESS_TRUSTED in causes


def _sharing_causes(policy: Policy, author: Exposure, audience: str) -> list[Cause]:
    if audience == OWN:
        return []
    causes = []
    if kinds := policy.sensitivity(author.label):
        reason = f"It is sensitive ({listed(kinds)}), and the space is shared."
        line = sensitive_lines(policy, kinds, "ignore")
        remedy = f"Keep it in the user's space, or approve it. If anyone may see such data: {line}."
        causes.append(Cause(Rule.SPACE_SENSITIVE, reason, remedy))
    if outside := author.audiences - {audience, TENANT}:
        reason = f"It draws on the spaces {listed(outside)}, which its readers may not see."
        remedy = "Write it from a conversation that read only that space and the tenant's, or approve it."
        causes.append(Cause(Rule.SPACE_PRIVATE_READ, reason, remedy))
    return causes


def _version_causes(
    policy: Policy, purpose: str | None, author: Exposure, audience: str, target: Standing
) -> list[Cause]:
    causes = []
    needed = policy.trust(target.inherited)
    if audience == OWN and needed is Trust.TRUSTED and not policy.spaces.protect_trusted:
        needed = Trust.UNVERIFIED
    if policy.trust(author.label).rank < needed.rank:
        reason = f"Text {describe_doubt(policy, author.label, needed)} would displace a more trusted record."
        causes.append(Cause(Rule.VERSION_LESS_TRUSTED, reason, to_reach(policy, author.label, needed)))
    if target.quarantines or author.quarantines:
        reason = "The record, or something that this conversation read, is quarantined."
        causes.append(Cause(Rule.VERSION_QUARANTINED, reason, "admin.release undoes that."))
    if objections := purpose_causes(policy, purpose, target.label):
        reason = "The record to be changed does not serve this purpose."
        causes.append(Cause(Rule.VERSION_OFF_PURPOSE, reason, objections[0].remedy))
    return causes
