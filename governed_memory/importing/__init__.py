"""Bringing existing data in. The adapters' `import_*` functions and the command line are built on this."""

from governed_memory.importing.items import (
    ImportOptions,
    ImportResult,
    Incoming,
    IncomingConversation,
    IncomingFile,
    IncomingRecord,
    Problem,
    ShortRead,
    chroma_rows,
    owner_of,
)
from governed_memory.importing.run import import_items
from governed_memory.importing.times import read_time

__all__ = [
    "ImportOptions",
    "ImportResult",
    "Incoming",
    "IncomingConversation",
    "IncomingFile",
    "IncomingRecord",
    "Problem",
    "ShortRead",
    "chroma_rows",
    "import_items",
    "owner_of",
    "read_time",
]
