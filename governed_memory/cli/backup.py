"""`backup`: copy a live memory to a new folder."""

import click

from governed_memory.cli.documents import print_json
from governed_memory.cli.opening import open_memory
from governed_memory.cli.options import Settings, with_settings
from governed_memory.cli.terminal import Screen, counted


@click.command("backup")
@click.argument("folder")
@with_settings
def backup(settings: Settings, folder: str) -> None:
    """Copy the whole memory to a new FOLDER, while it is in use.

    The master key is left out. To restore, copy the folder and open the copy with that key.
    """
    with open_memory(settings) as memory:
        copy = memory.backup(folder)
    if settings.as_json:
        print_json(copy)
        return
    screen = Screen()
    held = f"{counted(copy.tenants, 'tenant')} and {counted(copy.events, 'event')}"
    screen.row(("OK", "bold green"), f": {held} backed up to {copy.location}")
    screen.say("The master key is not in it. Keep that elsewhere: the backup opens with no other.")
