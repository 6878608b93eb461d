"""What label a write gets: from its own claim, its conversation, its parents and the scanners."""

from collections.abc import Iterable, Set
from dataclasses import dataclass, replace
from typing import NamedTuple

from governed_memory.kernel.decisions import Cause, Decision, Rule, Verdict, decide
from governed_memory.kernel.labels import ANY, ANY_PURPOSE, Label, Taint
from governed_memory.kernel.names import OWN
from governed_memory.kernel.policy import PEER, Policy
from governed_memory.kernel.remedies import listed, sensitive_lines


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
    """Sort the kinds found into labelled, redacted and denied.

    Monitor mode changes nothing here, because enforcing later cannot take back what was stored.
    """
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
    conversation: Taint,
    parents: Iterable[Taint] = (),
    *,
    independent: bool = False,
    rollback: Rollback | None = None,
) -> Taint:
    """All that a write draws on besides its own source."""
    inherited = Taint() if independent else conversation
    for parent in parents:
        inherited = inherited.join(parent)
    if rollback:
        inherited = inherited.join(Taint(rollback.label)).join(policy.taint_from(rollback.source))
    return inherited


def label_write(
    policy: Policy, purpose: str | None, claim: Claim, inherited: Taint
) -> tuple[Taint, Decision]:
    """Join a write's claim with what it inherits from its conversation and its parents."""
    wanted = claim.purposes or frozenset({purpose or ANY})
    wanted = ANY_PURPOSE if ANY in wanted else wanted
    stated = Taint(Label(purposes=wanted, sensitivity=claim.sensitivity))
    taint = policy.taint_from(claim.source, flagged=claim.flagged).join(stated).join(inherited)
    if policy.is_among_peers(claim.audience) and claim.source in ("user", "agent"):
        taint = taint.join(policy.taint_from(PEER))
    causes = []
    if not taint.label.purposes:
        reason = (
            f"It is for {listed(wanted)}, but what it draws on serves {listed(inherited.label.purposes)}."
        )
        remedy = "Write it from a conversation that has not read such records, or widen their purposes."
        causes.append(Cause(Rule.PURPOSE_NONE_LEFT, reason, remedy))
        # Monitor mode stores it all the same, so it needs a purpose.
        taint = replace(taint, label=replace(taint.label, purposes=wanted))
    return taint, decide(Verdict.DENY, causes, monitor=policy.monitor)


def label_removal(policy: Policy, source: str, conversation: Taint) -> Taint:
    """All that a delete or a purge draws on."""
    return policy.taint_from(source).join(conversation)
