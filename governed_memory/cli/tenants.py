"""A mistyped --tenant is an error, and not a new, empty tenant."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

import governed_memory as gm
from governed_memory.cli.failures import CommandError
from governed_memory.cli.opening import open_admin
from governed_memory.cli.options import Settings


@contextmanager
def open_existing_tenant(settings: Settings) -> Iterator[gm.Admin]:
    """For commands that add nothing: their own audit event would begin a chain that then verifies."""
    with open_admin(settings) as admin:
        if not admin.head()["seq"]:
            raise CommandError(
                f"The tenant {settings.tenant} has no events: nothing was ever stored under that name. "
                "Check --tenant and --memory."
            )
        yield admin
