"""The folder of a SQLite memory: its files, who can read them, and whether the ledger is still there."""

import logging
from contextlib import suppress
from pathlib import Path

from governed_memory.errors import StorageError
from governed_memory.ledger.files import keep_out_of_git, make_private, private_file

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


class Folder:
    def __init__(self, name: str) -> None:
        if not name.strip():
            raise StorageError('The location is empty. Give a folder, ":memory:" or a postgresql:// URL.')
        try:
            self.path = Path(name).expanduser().absolute()
            self.path.mkdir(mode=0o700, parents=True, exist_ok=True)
            self.ledger = self.path.resolve() / LEDGER_FILE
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
        if not self.ledger.with_name(WAL_FILE).exists():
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
