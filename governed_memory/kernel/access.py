"""Who may enter a space, a conversation or an administrative call. Monitor mode relaxes none of these."""

from collections.abc import Mapping

from governed_memory.kernel.decisions import PERMITTED, Cause, Decision, Rule, Verdict, decide
from governed_memory.kernel.names import OWN, TENANT
from governed_memory.kernel.principal import Principal
from governed_memory.kernel.remedies import listed

ADMIN = "admin"
REVIEWER = "reviewer"
AUDITOR = "auditor"
PUBLISHER = "publisher"


def may_use_space(principal: Principal, audience: str, *, writing: bool) -> Decision:
    """Allow a space's members. Only publishers may write to the tenant's."""
    if audience not in principal.audiences:
        kind, _, name = audience.partition(":")
        remedy = f"Give the caller, or its key, the {kind} {listed([name])[1:-1]}."
        return _deny(Rule.SPACE_MEMBERSHIP, "The caller is not in that space.", remedy)
    if writing and audience == TENANT and PUBLISHER not in principal.roles:
        reason = "Only publishers change the tenant's space."
        return _deny(Rule.SPACE_MEMBERSHIP, reason, f'Give the caller, or its key, the role "{PUBLISHER}".')
    return PERMITTED


def is_in_reach(spaces: Mapping[str, str], audience: str, space: str) -> bool:
    """Whether a record lies in one of the caller's `spaces`. One that does not is treated as absent."""
    return spaces.get(audience) == space


def is_publishing(principal: Principal, audience: str) -> bool:
    """Whether the caller writes to this space as a publisher."""
    return audience != OWN and PUBLISHER in principal.roles


def may_join_conversation(principal: Principal, *, is_owner: bool, purpose: str | None) -> Decision:
    """Allow only the user who opened a conversation, and only for the same purpose."""
    if not is_owner:
        return _deny(Rule.CONVERSATION_OWNER, "The conversation is another user's.", "Use another id.")
    if purpose != principal.purpose:
        reason = "The conversation was opened for another purpose."
        return _deny(Rule.CONVERSATION_OWNER, reason, "Use one conversation for each purpose.")
    return PERMITTED


def may_carry_on(*, began_in: int, generation: int) -> Decision:
    """Deny a run that began before its conversation was cleared, since it holds text whose taint is gone."""
    if began_in != generation:
        reason = "The conversation was cleared after this run began."
        return _deny(Rule.CONVERSATION_CLEARED, reason, "Start a new run.")
    return PERMITTED


def may_outlive(*, is_erased: bool) -> Decision:
    """Deny a run whose conversation was erased, since it would write the erased text back."""
    if is_erased:
        reason = "The conversation was erased, or swept for its age, after this run or object used it."
        return _deny(Rule.CONVERSATION_ERASED, reason, "Start a new run, or open the conversation again.")
    return PERMITTED


def may_erase(principal: Principal, *, is_sensitive: bool) -> Decision:
    """Allow reviewers to erase, but only admins to erase sensitive data."""
    if is_sensitive and ADMIN not in principal.roles:
        reason = f"Erasing sensitive data needs the role {listed([ADMIN])}."
        return _deny(Rule.ROLE_REQUIRED, reason, "Give the caller, or its key, that role.")
    return may_administer(principal, REVIEWER)


def may_administer(principal: Principal, *roles: str) -> Decision:
    """Allow an admin, or a caller with one of `roles`."""
    accepted = {ADMIN, *roles}
    if accepted.isdisjoint(principal.roles):
        reason = f"This call needs one of the roles {listed(accepted)}."
        return _deny(Rule.ROLE_REQUIRED, reason, "Give the caller, or its key, one of them.")
    return PERMITTED


def _deny(rule: Rule, reason: str, remedy: str) -> Decision:
    return decide(Verdict.DENY, [Cause(rule, reason, remedy)])
