"""Copies of a folder's master key, kept outside it so that backups outlive the folder and its rotations.

Opening a memory never reads them: a backup opens only once someone gives it its key.
"""

import os
from pathlib import Path

from governed_memory.errors import MasterKeyError
from governed_memory.ledger.crypto import MasterKey
from governed_memory.ledger.files import keep_out_of_git, private_file, sync

FOLDER_NAME = "governed-memory-keys"


def keep(key: MasterKey, outside: Path, place: Path | None = None) -> Path:
    """Copy the key to `place`, by default in the user's data folder, and return the copy's path.

    Raises:
        MasterKeyError: That place cannot be written, or lies within the memory's folder, `outside`.
    """
    try:
        place = place or _usual_place()
        if place.resolve().is_relative_to(outside.resolve()):
            raise _not_kept(f"{place} is inside the memory's folder")
        if found := next((file for file in _copies(place, key.fingerprint) if _holds(file, key)), None):
            return found
        place.mkdir(mode=0o700, parents=True, exist_ok=True)
        keep_out_of_git(place, ["*"])
        # Fingerprints are short, so two keys may share one.
        path = place / f"{key.fingerprint.hex()}-{os.urandom(4).hex()}.key"
        with private_file(path) as file:
            file.write(key.secret + b"\n")
        sync(place.parent)
    except OSError as error:
        raise _not_kept(f"{place} cannot be written ({error.strerror})") from error
    except RuntimeError as error:
        raise _not_kept("this user has no home folder") from error
    return path


def where_kept(fingerprint: bytes) -> str:
    """A sentence for the error of a ledger that lacks the key with this fingerprint."""
    return (
        f"If this is a backup of a folder with its own key, that was kept as {fingerprint.hex()}-*.key in "
        f"{_data_folder() / FOLDER_NAME} of the user who made it, or else in {FOLDER_NAME} beside the backup."
    )


def _data_folder() -> Path:
    return Path(os.environ.get("XDG_DATA_HOME") or "~/.local/share")


def _usual_place() -> Path:
    return _data_folder().expanduser().absolute() / FOLDER_NAME


def _copies(place: Path, fingerprint: bytes) -> list[Path]:
    return sorted(place.glob(f"{fingerprint.hex()}-*.key"))


def _holds(file: Path, key: MasterKey) -> bool:
    return file.read_bytes().strip() == key.secret


def _not_kept(reason: str) -> MasterKeyError:
    return MasterKeyError(
        f"The master key cannot be kept for this memory's backups, since {reason}. "
        "Set XDG_DATA_HOME to a folder that lasts, apart from the memory and its backups."
    )
