"""Commands that copy a whole memory: to a backup, back from one, and to PostgreSQL."""

import os
from datetime import datetime

import click

from governed_memory import restoring
from governed_memory.cli.options import Settings, open_memory, require_memory, using
from governed_memory.cli.output import Screen, counted, in_utc, print_json, warn
from governed_memory.ledger.backups import LedgerCopy, back_up_unopened
from governed_memory.ledger.heads import HEAD_FILE_VARIABLE


@click.command(short_help="Copy the whole memory to a new folder, while it is in use.")
@click.argument("folder")
@using("--memory")
def backup(settings: Settings, folder: str) -> None:
    """Copy the whole memory, with every tenant, to a new FOLDER while it is in use.

    The master key is left out. A folder's own key is kept in ~/.local/share/governed-memory-keys, so that
    the backup outlives the folder. `restore` brings it back.
    """
    require_memory(settings.location)
    copy = back_up_unopened(settings.location, folder)
    advice = "It opens only with the master key that is in force now, which is not in it."
    if copy.key_file:
        advice += (
            " That is kept in the file below. To survive the loss of this host, copy it to a secret store."
        )
    _report_copy(settings, copy, "backed up", advice)


@click.command(short_help="Bring a memory back from a backup, without what was erased since.")
@click.argument("backup", required=False)
@click.option(
    "--erasure-log",
    "logs",
    metavar="FOLDER",
    multiple=True,
    help="A folder with copies of the erasure log. Repeatable. Default: $GOVERNED_MEMORY_ERASURE_LOG, "
    "else ~/.local/share/governed-memory-erasures.",
)
@click.option(
    "--erasure-log-lost",
    "is_lost",
    is_flag=True,
    help="Go on although a copy of the log is missing or damaged. Erased data may come back.",
)
@using("--memory")
def restore(settings: Settings, backup: str | None, logs: tuple[str, ...], is_lost: bool) -> None:
    """Restore the folder BACKUP to --memory, which must be an empty folder or database.

    The erasure log is replayed and every tenant is verified first. Without BACKUP, that is done to a memory
    that you restored with other tools, such as pg_restore.
    """
    done = restoring.restore(backup, settings.location, erasure_logs=logs, erasure_log_lost=is_lost)
    if done.gaps:
        warn(" ".join([*done.gaps, "Repeat the erasures made since the backup, before you serve anyone."]))
    if settings.as_json:
        print_json(done)
        return
    screen = Screen()
    screen.row(("OK", "bold green"), f": {counted(done.tenants, 'tenant')} verified at {done.location}")
    screen.say(
        f"The erasure log destroyed {counted(done.people, 'user')}, {counted(done.records, 'record')} and "
        f"{counted(done.conversations, 'conversation')} again."
    )
    for path, time in done.erasure_logs.items():
        screen.row(f"Replayed {path}, last written {in_utc(datetime.fromisoformat(time))}")
    if done.key_file:
        screen.row(f"Its master key is the one in {done.key_file}")
    if os.environ.get(HEAD_FILE_VARIABLE):
        screen.say(f"It is behind {HEAD_FILE_VARIABLE}. Delete that file or, for a drill, unset it.")
    screen.say("If that key had been retired, run `rotate-key`. Empty a Chroma server, if you use one.")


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
    _report_copy(
        settings,
        copy,
        "moved",
        "Every chain verifies there. Open it with the same master key, as GOVERNED_MEMORY_KEY or key=.",
        "The folder no longer opens, but no erasure reaches its data. Remove it when you are sure.",
    )


def _report_copy(settings: Settings, copy: LedgerCopy, done: str, *advice: str) -> None:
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
