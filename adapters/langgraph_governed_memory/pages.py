"""Storing a long value as what it adds to the channel's last one.

A value's bytes are cut into pages. A page that equals the one last stored at its position is not stored
again, and one that continues it takes its place, so a list that grows costs each checkpoint only its new end.
Bytes are compared, not objects, so this holds for any channel, and an object changed in place is noticed.
"""

from collections.abc import Collection
from hashlib import sha256

from langgraph_governed_memory.rows import PAGE_BYTES, Serialized, pack, page_key, unpack

# A list's length comes first and changes with each item, so the first bytes stay out of the pages.
_HEAD_BYTES = 8
_DIGEST_BYTES = 16
_NO_DIGEST = b""


class Shelf:
    """For each position in one channel's values, the digest, size and edition of the page last put there."""

    def __init__(self, ns: str, channel: str, row: bytes | None) -> None:
        self._ns, self._channel = ns, channel
        self._places: list[tuple[bytes, int, int]] = unpack(row) if row else []

    def row(self) -> bytes:
        return pack(self._places)

    def add(self, digests: list[bytes], pages: dict[bytes, bytes]) -> tuple[list[int], dict[str, bytes]]:
        """Return the edition of each of a value's pages, and the rows of those that are new or longer."""
        self._places += [(_NO_DIGEST, 0, 0)] * (len(digests) - len(self._places))
        editions, rows = [], {}
        for position, digest in enumerate(digests):
            stored, size, edition = self._places[position]
            if digest != stored:
                page = pages[digest]
                if _digest(page[:size]) != stored:
                    edition += 1
                self._places[position] = digest, len(page), edition
                rows[page_key(self._ns, self._channel, position, edition)] = pack(page)
            editions.append(edition)
        return editions, rows

    def keep_only(self, keys: Collection[str]) -> None:
        """Forget the pages whose rows are not among `keys`, so that no later value relies on them."""
        for position, (_, _, edition) in enumerate(self._places):
            if page_key(self._ns, self._channel, position, edition) not in keys:
                self._places[position] = _NO_DIGEST, 0, edition


class LongValue:
    """A value cut into a head and pages. It leaves its pages in `pages`, by digest."""

    def __init__(self, value: Serialized, pages: dict[bytes, bytes]) -> None:
        self._encoding, content = value
        self._head, self._paged_bytes = content[:_HEAD_BYTES], len(content) - _HEAD_BYTES
        self._pages = pages
        self._digests = []
        for start in range(_HEAD_BYTES, len(content), PAGE_BYTES):
            page = content[start : start + PAGE_BYTES]
            self._digests.append(digest := _digest(page))
            pages[digest] = page

    def rows(self, key: str, shelf: Shelf) -> dict[str, bytes]:
        """Return the value's own row under `key`, and the rows of the pages that `shelf` lacked."""
        editions, rows = shelf.add(self._digests, self._pages)
        return rows | {key: pack([self._encoding, self._head, editions, self._paged_bytes])}


def is_long(value: Serialized) -> bool:
    return len(value[1]) > PAGE_BYTES


def _digest(page: bytes) -> bytes:
    return sha256(page).digest()[:_DIGEST_BYTES]
