"""Reading a Chroma collection, which two adapters import from."""

from collections.abc import Iterator
from typing import Any

from governed_memory.importing.items import ShortRead

_PAGE = 500


def chroma_rows(collection: Any) -> Iterator[tuple[str, str | None, dict[str, Any]]]:
    """Yield each item's id, document and metadata. Raises `ShortRead` if fewer come than it counted."""
    expected, read = collection.count(), 0
    # A server may give fewer than it was asked for, so only an empty page is the end.
    while (page := collection.get(limit=_PAGE, offset=read, include=["documents", "metadatas"]))["ids"]:
        for id, document, metadata in zip(page["ids"], page["documents"], page["metadatas"], strict=True):
            yield id, document, dict(metadata or {})
        read += len(page["ids"])
    if read < expected:
        raise ShortRead(f"Chroma gave {read:,} of its {expected:,} items. Stop what writes to it, and rerun.")
