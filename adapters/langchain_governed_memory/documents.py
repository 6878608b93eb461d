"""Records as LangChain documents."""

from collections.abc import Iterator, Mapping

from langchain_core.documents import Document

from governed_memory import Record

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


def text_in(value: object) -> str:
    """All that a prompt could show of a document, a message or plain data, for the scanner."""
    return "\n".join(_strings(value))


def _strings(value: object) -> Iterator[str]:
    pending, seen = [value], set()
    while pending:
        item = pending.pop()
        if isinstance(item, str):
            yield item
        elif id(item) not in seen:
            seen.add(id(item))
            if isinstance(item, Document):
                pending += [item.metadata, item.page_content]
            elif isinstance(item, Mapping):
                pending += [*item, *item.values()]
            elif isinstance(item, list | tuple):
                pending += reversed(item)
