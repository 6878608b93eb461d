"""`move`: from a folder to PostgreSQL."""

import click

from governed_memory.cli.documents import print_json
from governed_memory.cli.opening import open_memory
from governed_memory.cli.options import Settings, with_settings
from governed_memory.cli.terminal import Screen, counted


@click.command("move")
@click.argument("url")
@with_settings
def move(settings: Settings, url: str) -> None:
    """Move a folder's memory to the empty PostgreSQL database at URL.

    Stop everything that uses the memory first. The folder is left as it is. Put a password in
    PGPASSWORD or ~/.pgpass, since other users can see a command's arguments.
    """
    with open_memory(settings) as memory:
        copy = memory.move(url)
    if settings.as_json:
        print_json(copy)
        return
    screen = Screen()
    held = f"{counted(copy.tenants, 'tenant')} and {counted(copy.events, 'event')}"
    screen.row(("OK", "bold green"), f": {held} moved to {copy.location}")
    screen.say(
        "Every chain verifies there. Open it with the same master key, as GOVERNED_MEMORY_KEY or key=."
    )
    screen.say(
        "The folder is unchanged, and no later write or erasure reaches it. Remove it when you are sure."
    )
