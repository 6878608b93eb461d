"""Who may enter a space, a conversation or an administrative call. Monitor mode relaxes none of these."""

from collections.abc import Iterable, Mapping

from governed_memory.kernel.decisions import PERMITTED, Cause, Decision, Rule, Verdict, decide
from governed_memory.kernel.names import OWN, PERSON, TENANT, USER, is_list, members
from governed_memory.kernel.principal import Principal
from governed_memory.kernel.remedies import listed

ADMIN = "admin"
REVIEWER = "reviewer"
AUDITOR = "auditor"
PUBLISHER = "publisher"


def may_use_space(
    principal: Principal, audience: str, *, writing: bool, person: str | None = None
) -> Decision:
    """Allow a space's members. Only publishers may write to the tenant's, or to another user.

    A list needs all of that for each entry. `person` is the caller's pseudonym, for a list that was stored.
    """
    if is_list(audience):
        each = (
            may_use_space(principal, one, writing=writing, person=person) for one in sorted(members(audience))
        )
        return next((decision for decision in each if not decision.allowed), PERMITTED)
    if audience.startswith((USER, PERSON)):
        is_own = audience == USER + principal.user or (person is not None and audience == PERSON + person)
        if not (is_own or (writing and PUBLISHER in principal.roles)):
            reason = "Only a publisher may name another user, and only to write."
            return _deny(Rule.SPACE_MEMBERSHIP, reason, f'Give the caller the role "{PUBLISHER}".')
    elif audience not in principal.audiences:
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


def as_reader(audiences: Iterable[str], person: str | None) -> frozenset[str]:
    """The entries of a stored list that stand for these audiences of the caller's."""
    own = [PERSON + person] if person else []
    return frozenset(entry for each in audiences for entry in (own if each.startswith(USER) else [each]))


def is_reader(principal: Principal, person: str | None, *lists: str) -> bool:
    """Whether each list admits the caller. A past version needs its own list, and that of the latest."""
    entries = as_reader((*principal.audiences, USER + principal.user), person)
    return all(not entries.isdisjoint(members(each)) for each in lists)


def may_take_over(principal: Principal, person: str | None, audience: str, *, published: bool) -> bool:
    """Whether a record with this list is the caller's to change. One who cannot read it is its publisher."""
    is_known = published or is_reader(principal, person, audience)
    return is_known and may_use_space(principal, audience, writing=True, person=person).allowed


def reaches_no_further(audience: str, source: str) -> bool:
    """Whether all who read `audience` could read `source` too."""
    readers = members(source)
    return TENANT in readers or members(audience) <= readers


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
