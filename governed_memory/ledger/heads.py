"""How far each tenant's ledger is known to have got, so that one that goes back is noticed."""

import logging
import threading
from pathlib import Path
from typing import NamedTuple

from filelock import FileLock
from pydantic import TypeAdapter, ValidationError

from governed_memory.errors import StorageError
from governed_memory.ledger.folder import private_file
from governed_memory.ledger.forks import PerProcess

HEAD_FILE_VARIABLE = "GOVERNED_MEMORY_HEAD_FILE"
_PUBLISH_SECONDS = 1.0
logger = logging.getLogger("governed_memory")


class Position(NamedTuple):
    """How many calls have changed a tenant, and its chain's head."""

    calls: int
    seq: int
    hash: str


_POSITIONS = TypeAdapter(dict[str, Position])


class _Publisher:
    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.timer: threading.Timer | None = None


class Heads:
    """The furthest position of each tenant that this process has seen, or that `file` held at the start."""

    def __init__(self, file: Path | None = None) -> None:
        self.file = file
        self._publisher = PerProcess(_Publisher)
        self.seen = _merged_into(file, {}) if file else {}

    def note(self, tenant: str, position: Position) -> None:
        """Note a position that is durable. It reaches the file within a second."""
        publisher = self._publisher.get()
        with publisher.lock:
            if position > self.seen.get(tenant, ()):
                self.seen[tenant] = position
                if self.file and publisher.timer is None:
                    publisher.timer = threading.Timer(_PUBLISH_SECONDS, self.publish)
                    publisher.timer.start()

    def publish(self) -> None:
        publisher = self._publisher.get()
        with publisher.lock:
            timer, publisher.timer, seen = publisher.timer, None, dict(self.seen)
        if timer and self.file:
            timer.cancel()
            try:
                _merged_into(self.file, seen)
            except StorageError as error:
                # The calls have returned, so nobody is left to raise to. The next one tries again.
                logger.error("%s", error)


def _merged_into(file: Path, seen: dict[str, Position]) -> dict[str, Position]:
    """Add to a head file, which other processes may share, and return all that it then holds."""
    try:
        with FileLock(f"{file}.lock"):
            known = _POSITIONS.validate_json(file.read_bytes()) if file.exists() else {}
            known |= {tenant: at for tenant, at in seen.items() if at > known.get(tenant, ())}
            with private_file(file) as draft:
                draft.write(_POSITIONS.dump_json(known))
    except OSError as error:
        raise StorageError(f"The head file {file} cannot be written: {error.strerror}.") from error
    except ValidationError:
        raise StorageError(
            f"{file} is not a head file. Name one, or a file that does not exist yet."
        ) from None
    return known
