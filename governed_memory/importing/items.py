"""What an import takes in and gives back, and helpers for reading other stores."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, Required, TypedDict
from uuid import UUID

from governed_memory.errors import GovernedMemoryError
from governed_memory.state import StateTransaction

MOST_LISTED = 10_000
# The most that Chroma Cloud gives in one result.
_PAGE = 300


class ShortRead(GovernedMemoryError):
    """Raised by a store's reader that did not get all its rows. The import reports it as a problem."""


@dataclass(frozen=True)
class Problem:
    """Something that did not go in. `where` is a line or an id, and neither field holds its text."""

    where: str
    reason: str


@dataclass(frozen=True, kw_only=True)
class IncomingRecord:
    """A record on its way in.

    Attributes:
        user: Its owner, which only a record for a shared space can do without.
        write: Its "text" and its `WriteOptions`. The import sets the source and the purposes.
        origin: The file or store that it is from. Only the same origin can later bring a new version.
        renewed_at: When its `ttl` began.
        returns: An import brings it back after a delete without `restore`, but not after a purge or erasure.
        body: A paragraph without its headings. Once that is purged or erased, no record with it comes in.
    """

    where: str
    user: str | None
    write: Mapping[str, Any]
    origin: str
    renewed_at: datetime | None = None
    returns: bool = False
    body: str | None = None


@dataclass(frozen=True, kw_only=True)
class IncomingConversation:
    """A conversation's state on its way in.

    Attributes:
        fingerprint: Changes whenever the original does.
        outline: What `read_outline` gives once it is stored in an empty conversation.
        read_outline: Sums up what a conversation holds of this kind; None if it holds nothing.
    """

    where: str
    user: str | None
    id: str
    fingerprint: str
    outline: str
    read_outline: Callable[[StateTransaction], str | None]
    store: Callable[[StateTransaction], None]


@dataclass(frozen=True, kw_only=True)
class IncomingFile:
    """All the items of one file. Records with no key that it held before, and holds no longer, are deleted.

    Attributes:
        origin: What tells it from other files, such as its absolute path.
        ref: The `ref` of its records.
        user: With `audience` and `namespace`, where it is imported to. None if its items name their owners.
    """

    origin: str
    ref: str
    user: str | None
    audience: str
    namespace: tuple[str, ...]
    items: Iterable[IncomingRecord | Problem]


Incoming = IncomingRecord | IncomingConversation | IncomingFile | Problem


@dataclass
class ImportResult:
    """Each item is stored, repeated, held, expired, erased or refused. A stored or held one may be flagged.

    Attributes:
        stored: In a dry run, the items that passed the checks.
        repeated: Those that were imported before, whatever has become of them since.
        expired: Those that had expired in the old store, and were left there.
        erased: New or changed ones that were left out, because their owner or a subject was erased.
        removed: Records that were deleted because their file no longer holds them. They are not in `total`.
        problems: Why items were refused, for the first 10,000.
        flagged_records: The id and ref of the first 10,000 flagged records.
        holds: How many records are held for each cause.
        lookalike_owner: The first record whose owner is another's but for case, spacing or punctuation.
    """

    stored: int = 0
    repeated: int = 0
    held: int = 0
    expired: int = 0
    refused: int = 0
    flagged: int = 0
    removed: int = 0
    problems: list[Problem] = field(default_factory=list)
    flagged_records: list[tuple[str, str | None]] = field(default_factory=list)
    holds: Counter[str] = field(default_factory=Counter)
    lookalike_owner: str | None = None
    erased: int = 0

    @property
    def total(self) -> int:
        return self.stored + self.repeated + self.held + self.expired + self.erased + self.refused


class ImportOptions(TypedDict, total=False):
    """The options of every import; docs/importing.md describes each."""

    source: Required[str]
    tenant: str
    purpose: str | None
    purposes: Iterable[str] | None
    dry_run: bool
    restore: bool
    on_progress: Callable[[int], None] | None
    on_problem: Callable[[Problem], None] | None


def owner_of(owner: str | Callable[..., object] | None, *item: object) -> str | None:
    """Apply an importer's `owner=` to one item. A `LookupError` means that the item has no owner."""
    try:
        name = owner(*item) if callable(owner) else owner
    except LookupError:
        return None
    return str(name) if isinstance(name, str | int | UUID) and not isinstance(name, bool) else None


def chroma_rows(collection: Any) -> Iterator[tuple[str, str | None, dict[str, Any]]]:
    """Yield each item's id, document and metadata. Raises `ShortRead` if Chroma does not give them all."""
    read = 0
    try:
        expected = collection.count()
        # A server may give fewer than it was asked for, so only an empty page is the end.
        while (page := collection.get(limit=_PAGE, offset=read, include=["documents", "metadatas"]))["ids"]:
            for id, document, metadata in zip(page["ids"], page["documents"], page["metadatas"], strict=True):
                yield id, document, dict(metadata or {})
            read += len(page["ids"])
    except Exception as error:
        # Chroma raises a bare Exception for a proxy's error page, and its message may quote a row.
        raise ShortRead(
            f"Chroma failed with {type(error).__name__} after {read:,} items. Check that it is reachable and "
            "open to you. A rerun goes on from where this stopped."
        ) from error
    if read < expected:
        raise ShortRead(f"Chroma gave {read:,} of its {expected:,} items. Stop what writes to it, and rerun.")
