"""A large space's index, kept beside a folder's ledger so that a restart need not rebuild it.

A file's key is derived from the master key and the wrapped key of every record in the space. So destroying
any one record destroys the file, wherever it has been copied, and no code has to remember to.
"""

import hashlib
import os
import tempfile
import time
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import count
from pathlib import Path
from typing import BinaryIO

from sqlalchemy import bindparam, select

from governed_memory.kernel.labels import LIVE
from governed_memory.ledger.crypto import DataKey
from governed_memory.ledger.schema import keys, records
from governed_memory.ledger.sql import Sql

FOLDER = "index"
_NUMBER_BYTES = 8
_ABANDONED_SECONDS = 3_600
_KEYS = (
    select(records.c.position, records.c.id, records.c.status, keys.c.wrapped, records.c.revision)
    .join(keys, keys.c.owner == records.c.id)
    .where(records.c.space == bindparam("space"), records.c.revision > bindparam("after"))
    .order_by(records.c.revision)
    .limit(500)
)


class IndexFile:
    """One space's file, as one snapshot of the ledger can open it. `layout` must match too.

    Attributes:
        live: The ids of the space's live records in that snapshot.
    """

    def __init__(self, folder: Path, sql: Sql, space: str, layout: str) -> None:
        self._path, self._layout = path_of(folder, space), layout
        self._master = sql.current_master()
        self._wrapped: list[tuple[int, bytes]] = []
        self.live: set[str] = set()
        after = 0
        # In pages, since all the rows at once would keep the garbage collector busy.
        while rows := sql.rows(_KEYS, space=space, after=after):
            # A row that was altered may hold anything.
            self._wrapped += [(row.position, row.wrapped) for row in rows if isinstance(row.wrapped, bytes)]
            self.live |= {row.id for row in rows if row.status in LIVE}
            after = rows[-1].revision

    def write(self, revision: int, parts: Iterable[bytes]) -> None:
        key, folder = self._key(revision), self._path.parent
        folder.mkdir(mode=0o700, exist_ok=True)
        for left in folder.glob("*.tmp"):
            with suppress(FileNotFoundError):
                if time.time() - left.stat().st_mtime > _ABANDONED_SECONDS:
                    left.unlink()
        descriptor, name = tempfile.mkstemp(".tmp", dir=folder)
        try:
            with os.fdopen(descriptor, "wb") as file:
                file.write(revision.to_bytes(_NUMBER_BYTES))
                for number, part in enumerate(parts):
                    sealed = key.seal(part, f"index/{number}")
                    file.writelines((len(sealed).to_bytes(_NUMBER_BYTES), sealed))
            Path(name).replace(self._path)
        finally:
            Path(name).unlink(missing_ok=True)

    def read(self, file: BinaryIO) -> tuple[int, Iterator[bytes]]:
        """The revision and the parts. Each raises TamperedError if it is outdated, damaged or missing."""
        revision, size = int.from_bytes(file.read(_NUMBER_BYTES)), os.fstat(file.fileno()).st_size
        key = self._key(revision)
        return revision, (
            key.open(file.read(min(int.from_bytes(file.read(_NUMBER_BYTES)), size)), f"index/{number}")
            for number in count()
        )

    def _key(self, revision: int) -> DataKey:
        wrapped = [key for position, key in sorted(self._wrapped) if position <= revision]
        material = [f"{self._path.name}/{revision}/{self._layout}/".encode(), *wrapped]
        secret = hashlib.blake2b(self._master.secret, person=b"index file").digest()
        return DataKey(hashlib.blake2b(b"".join(material), key=secret, digest_size=32).digest())


def path_of(folder: Path, space: str) -> Path:
    return folder / FOLDER / space
