"""What a credential allows, where the caller is not the application's own code."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from governed_memory.errors import IdentityError, InvalidInput
from governed_memory.kernel.names import checked_name, checked_names, optional_name
from governed_memory.kernel.policy import UNGUARDED


@dataclass(frozen=True, kw_only=True)
class Grant:
    """What an API key or a token allows. `GovernedMemory.admit` makes a `Principal` of it.

    Attributes:
        id: Names the credential on the audit chain, so it is never a person's name.
        users: Those it may act for, unless `any_user` allows all. With neither, it can only administer.
        default_user: Whom it acts for when a request names nobody.
        purposes: Those it may call for; "*" is any. With none, it calls without a purpose.
        sources: Those that its writes and deletes may claim; "*" is any.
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


@dataclass(frozen=True, kw_only=True)
class ClaimMapping:
    """How the claims of a verified token become a `Grant` for its one user.

    Give `tenant` or `tenant_claim`. A claim's name may be a path, such as "realm_access.roles". The
    attributes after `teams_claim` are those of every grant.
    """

    tenant: str | None = None
    tenant_claim: str | None = None
    user_claim: str = "sub"
    roles_claim: str | None = None
    teams_claim: str | None = None
    agent: str | None = None
    purposes: Sequence[str] = ()
    sources: Sequence[str] = ()
    default_source: str = UNGUARDED

    def __post_init__(self) -> None:
        if (self.tenant is None) == (self.tenant_claim is None):
            raise InvalidInput("Give either tenant or tenant_claim, not both and not neither.")
        checked_name(self.user_claim, "user_claim")
        for name in ("tenant", "tenant_claim", "roles_claim", "teams_claim", "agent"):
            optional_name(getattr(self, name), name)
        for name in ("purposes", "sources"):
            object.__setattr__(self, name, checked_names(getattr(self, name), name))
        checked_name(self.default_source, "default_source")

    def grant(self, claims: Mapping[str, object]) -> Grant:
        """Raises `IdentityError` if a claim is missing or of the wrong shape. It verifies no signature."""
        try:
            user = checked_name(_claim(claims, self.user_claim), f"The claim {self.user_claim}")
            tenant = self.tenant or _claim(claims, self.tenant_claim)
            return Grant(
                id="oidc",
                tenant=checked_name(tenant, f"The claim {self.tenant_claim}"),
                users=[user],
                default_user=user,
                roles=_names(claims, self.roles_claim),
                teams=_names(claims, self.teams_claim),
                agent=self.agent,
                purposes=self.purposes,
                sources=self.sources,
                default_source=self.default_source,
            )
        except InvalidInput as error:
            raise IdentityError(f"The token does not say who is calling. {error}") from None


def _claim(claims: Mapping[str, object], name: str | None) -> object:
    # Some issuers name claims by URLs, which have dots too.
    if name is None or name in claims:
        return name and claims[name]
    found: object = claims
    for step in name.split("."):
        found = found.get(step) if isinstance(found, Mapping) else None
    return found


def _names(claims: Mapping[str, object], name: str | None) -> tuple[str, ...]:
    found = _claim(claims, name)
    # An object's keys would pass for names, even in {"admin": false}.
    return checked_names([found] if isinstance(found, Mapping) else found, f"The claim {name}")
