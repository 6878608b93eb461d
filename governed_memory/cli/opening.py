"""From the shared options to an open memory and a caller."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import click

import governed_memory as gm
from governed_memory.cli.failures import CommandError
from governed_memory.cli.options import Settings
from governed_memory.cli.terminal import warn
from governed_memory.ledger.database import LEDGER_FILE
from governed_memory.ledger.ledger import look_for_ledger
from governed_memory.ledger.master_key import KEY_FILE


def open_memory(
    settings: Settings, *, create: bool = False, announce: bool = False, key: str | None = None
) -> gm.GovernedMemory:
    """Without `create`, a mistyped folder or database is an error and not a new, empty memory."""
    if not create:
        require_memory(settings.location)
    elif announce or _has_key_file(settings.location):
        try:
            require_memory(settings.location)
        except CommandError:
            warn("There was no memory at that location, so this one is new and empty.")
    return gm.GovernedMemory(
        settings.location, policy=settings.policy, embedder=settings.embedder, chroma=settings.chroma, key=key
    )


@contextmanager
def open_admin(settings: Settings, *, create: bool = False) -> Iterator[gm.Admin]:
    principal = operator(settings)
    with open_memory(settings, create=create) as memory:
        yield memory.admin(principal)


def caller(settings: Settings, *, default_user: str | None = None) -> gm.Principal:
    user = default_user if settings.user is None else settings.user
    if user is None:
        raise click.UsageError("Nobody is named as the caller. Pass --user NAME.")
    return gm.Principal(
        user,
        tenant=settings.tenant,
        agent=settings.agent,
        teams=settings.teams,
        roles=settings.roles,
        purpose=settings.purpose,
    )


def operator(settings: Settings) -> gm.Principal:
    """Whoever holds the master key can do anything with the memory, so no role is kept from them."""
    return replace(caller(settings, default_user="operator"), roles=(*settings.roles, "admin"))


def policy_in_force(memory: gm.GovernedMemory, settings: Settings) -> gm.Policy:
    """Warns if the tenant's stored policy is not the one that --policy names."""
    policy = memory.admin(operator(settings)).policy()
    if settings.policy is not None and gm.load_policy(settings.policy).hash != policy.hash:
        warn(f"{settings.policy} is not used: this tenant has a stored policy. `policy set` replaces it.")
    return policy


def require_memory(location: str) -> None:
    if location == ":memory:":
        return
    if "://" in location:
        location, found = look_for_ledger(location)
    else:
        found = _has_ledger_file(location)
    if not found:
        cure = "Name one with --memory, or create one with `import`."
        if _has_key_file(location):
            cure = "It has a master key, so if it held one, restore that from a backup."
        raise CommandError(f"There is no memory at {location}. {cure}")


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
