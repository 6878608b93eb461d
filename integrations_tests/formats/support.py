"""The stored memories. Each must open, whole, in every later release, so never write one again."""

import gzip
from datetime import UTC, datetime
from pathlib import Path

from pydantic import BaseModel

# Memories are made and read at this time, so that nothing in them expires with the years.
NOW = datetime(2027, 1, 1, tzinfo=UTC)


class Invoice(BaseModel):
    """Stored checkpoints name it by this module."""

    total: int


def stored(name):
    return Path(__file__).with_name(f"{name}.sqlite3.gz")


def unpack(file, folder):
    Path(folder, "ledger.sqlite3").write_bytes(gzip.decompress(file.read_bytes()))
