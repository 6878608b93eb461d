"""What a credential grants, and whether a request stays within that. Monitor mode relaxes none of it."""

from collections.abc import Sequence
from dataclasses import dataclass

from governed_memory.errors import InvalidInput
from governed_memory.kernel.decisions import Cause, Decision, Rule, Verdict, decide
from governed_memory.kernel.labels import ANY
from governed_memory.kernel.names import checked_name, checked_names, optional_name
from governed_memory.kernel.policy import TOOL_PREFIX, UNGUARDED, Policy
from governed_memory.kernel.principal import Principal


@dataclass(frozen=True, kw_only=True)
class Grant:
    """What an API key or a token allows. `GovernedMemory.admit` makes a `Principal` of it.

    Attributes:
        id: Names the credential on the audit chain, so it is never a person's name.
        users: Those it may act for, unless `any_user` allows all. With neither, it can only administer.
        default_user: Whom it acts for when a request names nobody.
        purposes: Those it may call for; "*" is any. With none, it calls without a purpose.
        sources: Those that its writes and deletes may claim, and its observations vouch as; "*" is any.
        default_source: What they count as when they claim none.
        independent: Whether a write may skip its conversation's label.
        include_untrusted: Whether a read may ask for untrusted records.
    """

    id: str
    tenant: str
    users: Sequence[str] = ()
    any_user: bool = False
    default_user: str | None = None
    roles: Sequence[str] = ()
    teams: Sequence[str] = ()
    agent: str | None = None
    purposes: Sequence[str] = ()
    sources: Sequence[str] = ()
    default_source: str = UNGUARDED
    independent: bool = False
    include_untrusted: bool = False

    def __post_init__(self) -> None:
        for name in ("id", "tenant", "default_source"):
            checked_name(getattr(self, name), name)
        for name in ("default_user", "agent"):
            optional_name(getattr(self, name), name)
        for name in ("users", "roles", "teams", "purposes", "sources"):
            object.__setattr__(self, name, tuple(dict.fromkeys(checked_names(getattr(self, name), name))))
        for name in ("any_user", "independent", "include_untrusted"):
            if not isinstance(getattr(self, name), bool):
                raise InvalidInput(f"{name} must be True or False.")


@dataclass(frozen=True)
class Asked:
    """All in a request that bears on who is calling, or on a label. No reason repeats any of it."""

    user: str | None = None
    purpose: str | None = None
    sources: Sequence[str] = ()
    purposes: Sequence[str] = ()
    independent: bool = False
    include_untrusted: bool = False
    administering: bool = False


def admit(grant: Grant, asked: Asked) -> Principal | Decision:
    """The caller, or the refusal."""
    user = asked.user or grant.default_user
    named_purposes = () if ANY in grant.purposes else grant.purposes
    purpose = asked.purpose or (named_purposes[0] if len(named_purposes) == 1 else None)
    causes = [
        *_user_causes(grant, user, may_be_nobody=asked.administering),
        *_purpose_causes(grant, purpose, asked),
        *_label_causes(grant, asked),
    ]
    if causes:
        return decide(Verdict.DENY, causes)
    return Principal(
        user or grant.id,
        tenant=grant.tenant,
        agent=grant.agent,
        teams=grant.teams,
        roles=grant.roles,
        purpose=purpose,
        credential=grant.id,
    )


def may_vouch(grant: Grant, policy: Policy, *, source: str | None, tool: str | None) -> bool:
    """Whether what a credential observes may vouch for an action's arguments.

    It must be granted the source, which by default is the tool's, and those of the tool's fields.
    """
    fields = policy.tool_fields(tool) if tool else {}
    return _grants_sources(grant, [source or policy.source_behind(f"{TOOL_PREFIX}{tool}"), *fields.values()])


def _grants_sources(grant: Grant, sources: Sequence[str]) -> bool:
    return ANY in grant.sources or set(sources) <= {*grant.sources, grant.default_source}


def _user_causes(grant: Grant, user: str | None, *, may_be_nobody: bool) -> list[Cause]:
    if user is None and not may_be_nobody:
        reason = "The request names no user, and the credential is not for just one."
        return [Cause(Rule.CREDENTIAL_USER, reason, "Name a user that it may act for.")]
    if user is not None and not grant.any_user and user not in grant.users:
        reason = "The credential may not act for that user."
        return [Cause(Rule.CREDENTIAL_USER, reason, "Use a key made for them, or for any user.")]
    return []


def _purpose_causes(grant: Grant, purpose: str | None, asked: Asked) -> list[Cause]:
    if ANY in grant.purposes:
        return []
    remedy = "Use a key made for that purpose."
    # A caller with no purpose writes for every purpose.
    if purpose is None and grant.purposes and not asked.administering:
        reason = "The request names no purpose, and the credential has several."
        return [Cause(Rule.CREDENTIAL_PURPOSE, reason, "Name one of them.")]
    if purpose is not None and purpose not in grant.purposes:
        return [Cause(Rule.CREDENTIAL_PURPOSE, "The credential may not call for that purpose.", remedy)]
    if grant.purposes and not set(asked.purposes) <= set(grant.purposes):
        return [Cause(Rule.CREDENTIAL_PURPOSE, "The credential may not write for that purpose.", remedy)]
    return []


def _label_causes(grant: Grant, asked: Asked) -> list[Cause]:
    causes = []
    if not _grants_sources(grant, asked.sources):
        remedy = "Leave the source out, or use a key made for that source."
        causes.append(Cause(Rule.CREDENTIAL_SOURCE, "The credential may not claim that source.", remedy))
    if asked.independent and not grant.independent:
        reason = "The credential may not skip the conversation's label."
        remedy = "Leave independent out, or use a key that allows it."
        causes.append(Cause(Rule.CREDENTIAL_OPTION, reason, remedy))
    if asked.include_untrusted and not grant.include_untrusted:
        reason = "The credential may not read untrusted records."
        remedy = "Leave include_untrusted out, or use a key that allows it."
        causes.append(Cause(Rule.CREDENTIAL_OPTION, reason, remedy))
    return causes
