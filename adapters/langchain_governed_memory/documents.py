"""Records as LangChain documents."""

from langchain_core.documents import Document

from governed_memory import Record
from governed_memory.adapting import strings_in

LABELS_KEY = "governed_memory"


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


def text_of(document: object) -> str:
    """All that a prompt could show of a retrieved document, for the scanner."""
    return "\n".join(strings_in(document, _fields))


def _fields(item: object) -> object:
    return [item.page_content, item.metadata] if isinstance(item, Document) else item
