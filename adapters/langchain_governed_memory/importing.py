"""Importing a Chroma collection, so that `GovernedVectorStore` finds each document under its old id."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any, Unpack

from governed_memory import GovernedMemory, InvalidInput
from governed_memory.adapting import checked_memory
from governed_memory.importing import (
    ImportOptions,
    ImportResult,
    IncomingRecord,
    Problem,
    chroma_rows,
    import_items,
    owner_of,
    read_time,
)
from langchain_governed_memory.documents import ref_of


def import_chroma(
    old: object,
    memory: GovernedMemory,
    *,
    owner: str | Callable[[dict[str, Any]], object] | None = None,
    audience: str = "user",
    namespace: str | Sequence[str] = (),
    ref_field: str | None = "source",
    **options: Unpack[ImportOptions],
) -> ImportResult:
    """Copy every document of `old`: a Chroma collection, or LangChain's `Chroma`. They are embedded anew.

    Args:
        owner: The user whose documents they are, or a function from a document's metadata to its user.
        audience: As for `GovernedVectorStore`, like `namespace` and `ref_field`. Only "user" needs owners.
    """
    checked_memory(memory)
    collection: Any = getattr(old, "_collection", old)
    if not all(hasattr(collection, name) for name in ("name", "get")):
        raise InvalidInput(f"old must be a Chroma collection, not {type(old).__name__}.")

    def incoming(id: str, text: str | None, metadata: dict[str, Any]) -> IncomingRecord | Problem:
        if text is None:
            return Problem(id, "It has a vector but no document.")
        write: dict[str, Any] = {
            "text": text,
            "key": id,
            "metadata": metadata,
            "ref": ref_of(metadata, ref_field),
            "audience": audience,
            "namespace": namespace,
        }
        for name in ("created_at", "updated_at"):
            # Chroma has no dates of its own. A field that is not one is still kept, as metadata.
            with suppress(InvalidInput):
                write[name] = read_time(metadata.get(name), name)
        user = owner_of(owner, metadata)
        return IncomingRecord(where=id, user=user, write=write, origin=f"chroma {collection.name}")

    return import_items((incoming(*row) for row in chroma_rows(collection)), memory, **options)
