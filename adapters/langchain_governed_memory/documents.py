"""Records as LangChain documents."""

import re

from langchain_core.documents import Document

from governed_memory import Record
from governed_memory.adapting import strings_in

LABELS_KEY = "governed_memory"

_RECORD_ID = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}")


def as_document(record: Record, id: str, *, include_labels: bool, score: float | None = None) -> Document:
    # Stored metadata must not pass for a label.
    metadata = {name: value for name, value in record.metadata.items() if name != LABELS_KEY}
    if include_labels:
        labels = {
            "id": record.id,
            "trust": record.label.trust.value,
            "origins": sorted(record.label.origins),
            "purposes": sorted(record.label.purposes),
            "audience": record.audience,
            "ref": record.ref,
            "score": score,
        }
        metadata = {**metadata, LABELS_KEY: labels}
    return Document(record.text, id=id, metadata=metadata)


def may_be_record_id(id: str) -> bool:
    """A store shows a record under the record's id where it has no key to show."""
    return _RECORD_ID.fullmatch(id) is not None


def ref_of(metadata: object, field: str | None) -> str | None:
    ref = metadata.get(field) if isinstance(metadata, dict) else None
    return ref if isinstance(ref, str) and ref.strip() else None


def text_of(document: object) -> str:
    """All that a prompt could show of a retrieved document, for the scanner."""
    return "\n".join(strings_in(document, _fields))


def _fields(item: object) -> object:
    return [item.page_content, item.metadata] if isinstance(item, Document) else item
