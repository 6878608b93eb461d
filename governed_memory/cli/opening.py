"""From the shared options to an open memory, a tenant and a caller."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import click

from governed_memory import Admin, GovernedMemory, Policy, Principal
from governed_memory.cli.failures import CommandError
from governed_memory.cli.options import Settings
from governed_memory.cli.terminal import Screen, warn
from governed_memory.ledger.engines import is_meant_as_url
from governed_memory.ledger.folder import KEY_FILE, LEDGER_FILE
from governed_memory.ledger.ledger import look_for_ledger
from governed_memory.memory import POLICY_VARIABLE


class _WithPassingPolicy(GovernedMemory):
    """Runs under the policy that it is given, and leaves the memory's remembered one as it is."""

    def _remember_policy(self, policy: Policy) -> None:
        """A draft that someone tries out must not become the application's policy at its next start."""


def open_memory(
    settings: Settings, *, create: bool = False, remember_policy: bool = False, key: str | None = None
) -> GovernedMemory:
    """Open the memory that the options name.

    Args:
        create: Start one if there is none. Otherwise that is an error, as for a mistyped folder.
        remember_policy: Make --policy the one that the memory uses when it is opened without any.
    """
    if not create:
        require_memory(settings.location)
    # The library would read the variable even for a command that takes no policy.
    unused: dict[str, object] | None = {} if os.environ.get(POLICY_VARIABLE) else None
    return (GovernedMemory if remember_policy else _WithPassingPolicy)(
        settings.location,
        policy=settings.policy or unused,
        embedder=settings.embedder,
        chroma=settings.chroma,
        key=key,
    )


@contextmanager
def open_tenant(settings: Settings, *, remember_policy: bool = False) -> Iterator[GovernedMemory]:
    """Open the memory, and refuse a tenant with no events: a mistyped name must not begin a chain."""
    with open_memory(settings, remember_policy=remember_policy) as memory:
        require_tenant(memory.admin(operator(settings)), settings)
        warn_of_unused_policy(memory, settings)
        yield memory


@contextmanager
def open_admin(settings: Settings, *, remember_policy: bool = False) -> Iterator[Admin]:
    with open_tenant(settings, remember_policy=remember_policy) as memory:
        yield memory.admin(operator(settings))


@contextmanager
def open_any_admin(settings: Settings) -> Iterator[Admin]:
    """The tenant may be new, or have a head that was tampered with."""
    principal = operator(settings)
    with open_memory(settings) as memory:
        yield memory.admin(principal)


@contextmanager
def open_or_start(settings: Settings) -> Iterator[GovernedMemory]:
    """Says what it started, since a mistyped folder or tenant would otherwise look like success."""
    principal, is_told = operator(settings), not settings.as_json and settings.location != ":memory:"
    is_new = is_told and not has_memory(settings.location)
    with open_memory(settings, create=True, remember_policy=True) as memory:
        is_new_tenant = is_told and not memory.admin(principal).head()["seq"]
        yield memory
    # Afterwards, so that a command that fails prints only its error.
    if is_new:
        Screen().say("Started a new memory, since there was none at that location.")
    elif is_new_tenant:
        Screen().say(f"Started the tenant {settings.tenant}, which this memory did not have.")


def caller(settings: Settings, *, default_user: str | None = None) -> Principal:
    user = default_user if settings.user is None else settings.user
    if user is None:
        raise click.UsageError("Nobody is named as the caller. Pass --user NAME.")
    return Principal(
        user,
        tenant=settings.tenant,
        agent=settings.agent,
        teams=settings.teams,
        roles=settings.roles,
        purpose=settings.purpose,
    )


def operator(settings: Settings) -> Principal:
    """Whoever holds the master key can do anything with the memory, so no role is kept from them."""
    return replace(caller(settings, default_user="operator"), roles=("admin",))


def warn_of_unused_policy(memory: GovernedMemory, settings: Settings) -> None:
    if settings.policy is not None and memory.policy.hash != memory.admin(operator(settings)).policy().hash:
        warn(f"{settings.policy} is not used: this tenant has a stored policy. `policy set` replaces it.")


def require_tenant(admin: Admin, settings: Settings) -> None:
    if not admin.head()["seq"]:
        raise CommandError(
            f"The tenant {settings.tenant} has no events: nothing was ever stored under that name. "
            "Check --tenant and --memory."
        )


def require_memory(location: str) -> None:
    if location == ":memory:":
        return
    if is_meant_as_url(location):
        location, found = look_for_ledger(location)
    else:
        found = _has_ledger_file(location)
    if not found:
        cure = "Name one with --memory, or create one with `import`."
        if _has_key_file(location):
            cure = "It has a master key, so if it held one, restore that from a backup."
        raise CommandError(f"There is no memory at {location}. {cure}")


def has_memory(location: str) -> bool:
    try:
        require_memory(location)
    except CommandError:
        return False
    return True


def _has_key_file(folder: str) -> bool:
    # Path.exists raises for a folder that cannot be entered; opening the memory says why.
    return os.path.exists(Path(folder).expanduser() / KEY_FILE)  # noqa: PTH110


def _has_ledger_file(folder: str) -> bool:
    try:
        return (Path(folder).expanduser() / LEDGER_FILE).stat().st_size > 0
    except (FileNotFoundError, NotADirectoryError):
        return False
    except OSError as error:
        raise CommandError(f"The memory at {folder} cannot be opened: {error.strerror}.") from error
