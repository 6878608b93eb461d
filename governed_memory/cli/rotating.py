"""`rotate-key`: put the memory under a new master key."""

import os
from pathlib import Path

import click

from governed_memory import GovernedMemory, MasterKeyError
from governed_memory.cli.documents import print_json
from governed_memory.cli.failures import CommandError
from governed_memory.cli.opening import open_memory
from governed_memory.cli.options import Settings, using
from governed_memory.cli.terminal import Screen, counted, warn
from governed_memory.types import Rotation

_LONGEST_KEY_FILE = 4_096


@click.command("rotate-key")
@click.option("--new-key-env", metavar="VARIABLE", help="The name of a variable that holds the new key.")
@click.option("--new-key-file", metavar="FILE", help="A file that holds the new key, as text.")
@using("--memory", "--policy")
def rotate_key(settings: Settings, new_key_env: str | None, new_key_file: str | None) -> None:
    """Rewrap every live key under a new master key.

    With neither option, a new master.key replaces the folder's. The old one is kept in
    ~/.local/share/governed-memory-keys, for the backups made so far. If the command is interrupted, run it
    again.
    """
    new_key = _new_key(new_key_env, new_key_file)
    with _opened(settings, new_key) as memory:
        rotation = memory.rotate_key(new_key)
    if settings.as_json:
        print_json(rotation)
    else:
        _show(Screen(), rotation, is_stated=new_key is not None)
    if not rotation.purged:
        warn(
            "Keys wrapped by the old master key remain in PostgreSQL's dead rows, WAL and replicas."
            if "://" in settings.location
            else "A reader kept keys wrapped by the old master key in the files. Run this again once it ends."
        )


def _new_key(variable: str | None, file: str | None) -> str | None:
    """No message repeats either option, in case the key itself was typed there."""
    if variable is not None and file is not None:
        raise click.UsageError("Give --new-key-env or --new-key-file, not both.")
    if variable is not None:
        if variable not in os.environ:
            raise CommandError("--new-key-env takes the name of a variable, and that one is not set.")
        return os.environ[variable]
    if file is None:
        return None
    try:
        with Path(file).expanduser().open(encoding="utf-8-sig") as opened:
            text = opened.read(_LONGEST_KEY_FILE + 1)
    except OSError as error:
        raise CommandError(f"The file given as --new-key-file cannot be read: {error.strerror}.") from None
    except UnicodeDecodeError:
        raise CommandError("The file given as --new-key-file is not UTF-8 text. Save it as UTF-8.") from None
    if len(text) > _LONGEST_KEY_FILE or "\0" in text or "\n" in text.strip():
        raise CommandError("The file given as --new-key-file must hold only the key, as one line of UTF-8.")
    return text


def _opened(settings: Settings, new_key: str | None) -> GovernedMemory:
    try:
        return open_memory(settings)
    except MasterKeyError as refusal:
        if new_key is None:
            raise
        # An interrupted run may have committed already.
        try:
            return open_memory(settings, key=new_key)
        except MasterKeyError:
            raise refusal from None


def _show(screen: Screen, rotation: Rotation, *, is_stated: bool) -> None:
    if not rotation.keys:
        screen.say("The memory is under that master key already, so nothing was rewrapped.")
        return
    screen.say(("OK", "bold green"), f": {counted(rotation.keys, 'key')} rewrapped under a new master key.")
    screen.say(
        "Give the new key to everything that opens this memory."
        if is_stated
        else "It has replaced the folder's master.key. Keep a copy of that file somewhere safe."
    )
    screen.say("Earlier backups open only with the old key. Destroy it once you no longer need them.")
    if rotation.old_key_file:
        screen.row(f"The old key is kept in {rotation.old_key_file}")
