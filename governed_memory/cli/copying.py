"""`backup` and `move`: the whole memory, to a new folder or to PostgreSQL."""

import click

from governed_memory.cli.documents import print_json
from governed_memory.cli.opening import open_memory, require_memory
from governed_memory.cli.options import Settings, using
from governed_memory.cli.terminal import Screen, counted
from governed_memory.ledger.copying import LedgerCopy, back_up_unopened


@click.command(short_help="Copy the whole memory to a new folder, while it is in use.")
@click.argument("folder")
@using("--memory")
def backup(settings: Settings, folder: str) -> None:
    """Copy the whole memory, with every tenant, to a new FOLDER while it is in use.

    The master key is left out. A folder's own key is kept in ~/.local/share/governed-memory-keys, so that
    the backup outlives the folder. To restore, copy the backup and open the copy with that key.
    """
    require_memory(settings.location)
    copy = back_up_unopened(settings.location, folder)
    advice = "It opens only with the master key that is in force now, which is not in it."
    if copy.key_file:
        advice += (
            " That is kept in the file below. To survive the loss of this host, copy it to a secret store."
        )
    _report(settings, copy, "backed up", advice)


@click.command(short_help="Move a folder's memory to an empty PostgreSQL database.")
@click.argument("url")
@using("--memory")
def move(settings: Settings, url: str) -> None:
    """Move a folder's memory, with every tenant, to the empty PostgreSQL database at URL.

    Stop everything that uses the memory first. The folder then refuses to open. Put a password in
    PGPASSWORD or ~/.pgpass, since other users can see a command's arguments.
    """
    with open_memory(settings) as memory:
        copy = memory.move(url)
    _report(
        settings,
        copy,
        "moved",
        "Every chain verifies there. Open it with the same master key, as GOVERNED_MEMORY_KEY or key=.",
        "The folder no longer opens, but no erasure reaches its data. Remove it when you are sure.",
    )


def _report(settings: Settings, copy: LedgerCopy, done: str, *advice: str) -> None:
    if settings.as_json:
        print_json(copy)
        return
    screen = Screen()
    held = f"{counted(copy.tenants, 'tenant')} and {counted(copy.events, 'event')}"
    screen.row(("OK", "bold green"), f": {held} {done} to {copy.location}")
    for paragraph in advice:
        screen.say(paragraph)
    if copy.key_file:
        screen.row(copy.key_file)
