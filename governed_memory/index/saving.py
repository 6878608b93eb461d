"""Saves large spaces as they are laid out in memory, and restores those that still fit the ledger."""

import hashlib
import logging
import unicodedata
from functools import cache
from importlib.metadata import version
from importlib.resources import files
from pathlib import Path

from governed_memory.errors import TamperedError
from governed_memory.index.space import EmbeddedSpace
from governed_memory.ledger.index_files import IndexFile, path_of
from governed_memory.ledger.transaction import Transaction

logger = logging.getLogger("governed_memory")

# Fewer records than this load in half a second.
SAVED_FROM = 5_000


def restore(folder: Path, snapshot: Transaction, space: EmbeddedSpace) -> None:
    """Fill a new space from its file, and bring it up to the snapshot. It stays empty unless that fits."""
    with space.lock:
        if space.revision or len(space):
            return
        try:
            with path_of(folder, space.id).open("rb") as opened:
                file = _file(folder, snapshot, space.id)
                revision, parts = file.read(opened)
                if revision > snapshot.tenant.revision:
                    return
                space.restore(revision, parts)
        except FileNotFoundError:
            return
        except (OSError, TamperedError) as error:
            logger.info("A saved index is outdated or unreadable (%s), and is rebuilt.", type(error).__name__)
            discard(folder, space.id)
            return
        space.follow(snapshot.records.changes, snapshot.tenant.revision)
        # It may be of a ledger that has since been put back to an earlier state.
        if space.ids != file.live:
            space.clear()


def save_if_due(folder: Path, snapshot: Transaction, space: EmbeddedSpace) -> None:
    """Save it when enough has been added, so that the work of saving stays a small share of loading."""
    with space.lock:
        if space.unsaved < max(SAVED_FROM, len(space) // 10) or space.revision != snapshot.tenant.revision:
            return
        space.unsaved = 0
        file = _file(folder, snapshot, space.id)
        # Or it would hold a record whose key is not among those that the file depends on.
        if space.ids != file.live:
            return
        try:
            file.write(space.revision, space.parts())
        except OSError as error:
            logger.warning("An index could not be saved (%s), so a restart rebuilds it.", error.strerror)


def discard(folder: Path, id: str) -> None:
    try:
        path_of(folder, id).unlink(missing_ok=True)
    except OSError as error:
        logger.warning("A saved index that no key opens could not be deleted (%s).", error.strerror)


def _file(folder: Path, snapshot: Transaction, id: str) -> IndexFile:
    return IndexFile(folder, snapshot.sql, id, f"{_code()}/{snapshot.embedding}")


@cache
def _code() -> str:
    """Differs whenever a text might be indexed differently, so that no upgrade has to say so."""
    modules = sorted((each for each in files(__package__).iterdir() if each.is_file()), key=str)
    source = hashlib.sha256(b"".join(each.read_bytes() for each in modules)).hexdigest()
    return f"{source}/{version('pystemmer')}/{unicodedata.unidata_version}"
