"""What a credential allows, where the caller is not the application's own code."""

from collections.abc import Sequence
from dataclasses import dataclass

from governed_memory.errors import InvalidInput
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
