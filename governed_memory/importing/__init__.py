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
    read_time,
)
from governed_memory.importing.run import import_items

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
