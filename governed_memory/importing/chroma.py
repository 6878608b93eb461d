"""Reading a Chroma collection, which two adapters import from."""

from collections.abc import Iterator
from itertools import count
from typing import Any

_PAGE = 500


def chroma_rows(collection: Any) -> Iterator[tuple[str, str | None, dict[str, Any]]]:
    """Each item's id, document and metadata. Nothing is embedded."""
    for offset in count(0, _PAGE):
        page = collection.get(limit=_PAGE, offset=offset, include=["documents", "metadatas"])
        for id, document, metadata in zip(page["ids"], page["documents"], page["metadatas"], strict=True):
            yield id, document, dict(metadata or {})
        if len(page["ids"]) < _PAGE:
            return
