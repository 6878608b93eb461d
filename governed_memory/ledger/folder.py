"""The folder of a SQLite memory, and writing files that are private and survive a crash."""

import logging
import os
import stat
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from governed_memory.errors import StorageError

logger = logging.getLogger("governed_memory")
LEDGER_FILE = "ledger.sqlite3"
WAL_FILE = f"{LEDGER_FILE}-wal"
KEY_FILE = "master.key"
QUEUE_FILE = "queue.lock"
SET_UP_FILE = "set-up.lock"
_MOVED_FILE = "moved.txt"
_FILES = (LEDGER_FILE, WAL_FILE, f"{LEDGER_FILE}-shm", KEY_FILE, f"{KEY_FILE}.next", QUEUE_FILE, SET_UP_FILE)
# These are made only after the ledger's first commit, so they show that there was one.
_TRACES = (KEY_FILE, QUEUE_FILE)


@contextmanager
def private_file(path: Path) -> Iterator[BinaryIO]:
    """Write a file with mode 0600. It takes its name, replacing any other, once it is whole and on disk."""
    with tempfile.TemporaryDirectory(prefix=".unfinished-", dir=path.parent) as folder:
        draft = Path(folder, "draft")
        draft.touch(0o600)
        with draft.open("wb") as file:
            yield file
        sync(draft)
        draft.replace(path)
    sync(path.parent)


def data_folder() -> Path:
    """The user's folder for what must outlive a memory's own. It may begin with "~"."""
    return Path(os.environ.get("XDG_DATA_HOME") or "~/.local/share")


def make_private(file: Path | int) -> None:
    """Close a regular file, given by path or descriptor, to other users. Anything else is left alone."""
    mode = os.stat(file).st_mode  # noqa: PTH116
    if stat.S_ISREG(mode) and is_exposed(mode):
        os.chmod(file, stat.S_IMODE(mode) & ~_outsiders(mode))  # noqa: PTH101


def is_exposed(mode: int) -> bool:
    return os.name != "nt" and bool(mode & _outsiders(mode))


def _outsiders(mode: int) -> int:
    # A group that may write was given the file on purpose, as by Kubernetes' fsGroup.
    return stat.S_IRWXO if mode & stat.S_IWGRP else stat.S_IRWXO | stat.S_IRWXG


def keep_out_of_git(folder: Path, patterns: Sequence[str]) -> None:
    """Add to the folder's .gitignore those of the patterns that it lacks."""
    path = folder / ".gitignore"
    present = path.read_bytes().splitlines() if path.exists() else []
    if missing := [pattern.encode() for pattern in patterns if pattern.encode() not in present]:
        with path.open("ab") as file:
            file.write(b"\n".join([b"", b"# governed-memory", *missing, b""]))


def sync(path: Path) -> None:
    """Put a file's contents, or a folder's names, on disk. Not for the ledger: closing it drops its locks."""
    is_folder = path.is_dir()
    # Windows cannot open a folder.
    if is_folder and os.name == "nt":
        return
    descriptor = os.open(path, os.O_RDONLY if is_folder else os.O_RDWR)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


class Folder:
    def __init__(self, name: str) -> None:
        if not name.strip():
            raise StorageError('The location is empty. Give a folder, ":memory:" or a postgresql:// URL.')
        try:
            self.path = Path(name).expanduser().absolute()
            self.path.mkdir(mode=0o700, parents=True, exist_ok=True)
            self.ledger = self.path.resolve() / LEDGER_FILE
            self._log = self.ledger.with_name(WAL_FILE)
            self._require_ledger_if_used()
            self.require_not_moved()
        except OSError as error:
            raise StorageError(f"{name} cannot be used as a memory folder: {error.strerror}.") from error
        except (RuntimeError, ValueError) as error:  # No such user's home; a NUL.
            raise StorageError(f"{name!r} cannot be used as a memory folder: {error}") from error
        self._inode: tuple[int, int] | None = None

    def files(self) -> list[Path]:
        """Those of the memory's files that exist."""
        return [self.path / name for name in _FILES if (self.path / name).exists()]

    def create_ledger(self) -> None:
        """Make an empty private file if there is none. SQLite gives its own files the ledger's mode."""
        # An existing one is not opened, since closing it would drop this process's locks on it.
        with suppress(FileExistsError):
            self.ledger.touch(0o600, exist_ok=False)

    def protect(self) -> None:
        """Keep the files from other users and from git. The folder's own mode is its owner's business."""
        try:
            for file in self.files():
                # Another process may have just removed SQLite's log.
                with suppress(FileNotFoundError):
                    make_private(file)
            keep_out_of_git(self.path, [f"/{name}" for name in _FILES])
        except OSError as error:
            logger.warning(
                "The files in %s cannot be kept from other users and from git: %s.", self.path, error.strerror
            )

    def require_same_ledger(self) -> None:
        """Refuse if the ledger is not the file first seen here: SQLite would write on to a deleted file."""
        try:
            status = self.ledger.stat()
            inode = (status.st_dev, status.st_ino)
        except (FileNotFoundError, NotADirectoryError):
            inode = None
        except OSError as error:
            raise StorageError(f"{self.ledger} cannot be reached: {error.strerror}.") from error
        self._inode = self._inode or inode
        if inode != self._inode:
            raise self._removed(LEDGER_FILE)

    def require_commit_kept(self) -> None:
        """After a commit, while its connection is open."""
        self.require_same_ledger()
        if not self._log.exists():
            raise self._removed(WAL_FILE)

    def mark_moved(self, database: str) -> None:
        try:
            with private_file(self.path / _MOVED_FILE) as file:
                file.write(f"{database}\n".encode())
        except OSError as error:
            raise StorageError(
                f"The memory is now at {database}, but {self.path} cannot be marked as moved: "
                f"{error.strerror}. Remove that folder before anything opens it."
            ) from error

    def _require_ledger_if_used(self) -> None:
        trace = next((name for name in _TRACES if (self.path / name).exists()), None)
        if trace and not (self.ledger.exists() and self.ledger.stat().st_size):
            raise StorageError(
                f"{self.path} has a memory's {trace}, but its {LEDGER_FILE} is missing or empty. Put that "
                "file back, or restore a backup. To start an empty memory, use a new folder."
            )

    def require_not_moved(self) -> None:
        if (note := self.path / _MOVED_FILE).exists():
            raise StorageError(
                f"This memory was moved to {note.read_text(errors='replace').strip()}. Open it there. "
                f"To go back to the folder as it was before the move, delete {note}."
            )

    def _removed(self, name: str) -> StorageError:
        return StorageError(
            f"{self.path / name} was removed or replaced while the memory was open, so nothing more can be "
            "stored or read. Close the memory, put its folder back or restore a backup, and open it again."
        )
