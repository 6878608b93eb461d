"""From the claims of a verified token to what it grants."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from governed_memory.errors import IdentityError, InvalidInput
from governed_memory.kernel.grants import Grant
from governed_memory.kernel.names import checked_name, checked_names, optional_name
from governed_memory.kernel.policy import UNGUARDED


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
