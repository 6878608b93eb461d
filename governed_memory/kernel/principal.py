"""Who is calling, as the application vouches for it."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass, field

from governed_memory.kernel.names import OWN, TENANT, checked_name, checked_names, optional_name
from governed_memory.limits import MAX_TENANT_CHARS


@dataclass(frozen=True)
class Principal:
    """A user of one tenant, the agent and teams they act with, their roles, and why they are calling.

    `credential` names the API key that they came with, for the audit chain. It grants nothing.
    """

    user: str
    _: KW_ONLY
    tenant: str = "default"
    agent: str | None = None
    teams: Sequence[str] = ()
    roles: Sequence[str] = ()
    purpose: str | None = None
    credential: str | None = field(default=None, compare=False, repr=False)

    def __post_init__(self) -> None:
        checked_name(self.user, "A Principal's user")
        checked_name(self.tenant, "A Principal's tenant", MAX_TENANT_CHARS)
        optional_name(self.agent, "A Principal's agent")
        optional_name(self.purpose, "A Principal's purpose")
        optional_name(self.credential, "A Principal's credential")
        object.__setattr__(self, "teams", checked_names(self.teams, "A Principal's teams"))
        object.__setattr__(self, "roles", checked_names(self.roles, "A Principal's roles"))

    @property
    def audiences(self) -> tuple[str, ...]:
        """The spaces this principal reads, nearest first."""
        agent = [f"agent:{self.agent}"] if self.agent else []
        return (OWN, *agent, *(f"team:{team}" for team in dict.fromkeys(self.teams)), TENANT)
