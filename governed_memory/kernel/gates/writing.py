"""What label a write gets: from its own claim, its conversation, its parents and the scanners."""

from collections.abc import Iterable, Set
from dataclasses import dataclass, replace
from typing import NamedTuple

from governed_memory.kernel.decisions import Cause, Decision, Rule, Verdict, decide
from governed_memory.kernel.gates.remedies import listed, sensitive_lines
from governed_memory.kernel.labels import ANY, ANY_PURPOSE, Exposure, Label
from governed_memory.kernel.names import OWN
from governed_memory.kernel.policy import PEER, Policy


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


class Rollback(NamedTuple):
    """The label of the version that a write restores, and the source that asks for it."""

    label: Label
    source: str


def inherit(
    policy: Policy,
    conversation: Exposure,
    parents: Iterable[Exposure] = (),
    *,
    independent: bool = False,
    rollback: Rollback | None = None,
) -> Exposure:
    """All that a write draws on besides its own source."""
    inherited = Exposure() if independent else conversation
    for parent in parents:
        inherited = inherited.join(parent)
    if rollback:
        inherited = inherited.join(Exposure(rollback.label)).join(policy.exposure_to(rollback.source))
    return inherited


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


def label_removal(policy: Policy, source: str, conversation: Exposure) -> Exposure:
    """All that a delete or a purge draws on."""
    return policy.exposure_to(source).join(conversation)
