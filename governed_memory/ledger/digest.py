"""A tenant's digest: a map from names to numbers, kept in an encrypted hash tree under the head's MAC.

The root is in the tenant's row, and takes each new entry. A node with too many passes some down to its
children, so most commits write no other node, and a look-up reads one node for each power of 16. A parent
holds each child's authentication tag, so no node can be changed, removed or put back unseen.
"""

import hashlib
import json
from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Set
from functools import lru_cache
from typing import Any, NamedTuple

from cryptography.exceptions import InvalidTag
from sqlalchemy import bindparam, delete, select

from governed_memory.errors import TamperedError
from governed_memory.ledger.schema import digests
from governed_memory.ledger.sql import Sql

_NODE_ENTRIES = 24
_DEPTH = 16
_TAG_BYTES = 16
_MINE = digests.c.tenant == bindparam("tenant")
_NODES = select(digests.c.path, digests.c.body).where(
    _MINE, digests.c.path.in_(bindparam("among", expanding=True))
)
_CLEAR = delete(digests).where(_MINE)
NODES_SINCE = (
    select(digests.c.path, digests.c.body)
    .where(_MINE, digests.c.calls > bindparam("calls"))
    .order_by(digests.c.calls.desc())
    .limit(32)
)


class Versions:
    """One version of each of the values that were used last. It needs no lock, so a fork is safe."""

    def __init__(self, size: int) -> None:
        self._slot = lru_cache(size)(self._empty_slot)

    def get(self, key: Hashable, version: object) -> Any:
        held, value = self._slot(key)[0]
        return value if held == version else None

    def put(self, key: Hashable, version: object, value: object) -> None:
        self._slot(key)[0] = (version, value)

    def clear(self) -> None:
        self._slot.cache_clear()

    @staticmethod
    def _empty_slot(key: Hashable) -> list[tuple[object, object]]:
        return [(None, None)]


class Node(NamedTuple):
    """An entry here hides any of the same name below. `children` has a tag for each next digit of a route."""

    entries: dict[str, int]
    children: dict[str, str]


_EMPTY = Node({}, {})


def changed_outside(table: str, where: str) -> TamperedError:
    return TamperedError(
        f"The ledger's {table} was changed outside governed-memory: a row of {where} is edited, missing or "
        "put back. `governed-memory audit verify` lists all such rows. Restore the ledger from a backup."
    )


class Digest:
    """An entry that was never set is 0. `changes` are those that `save` has yet to put in the tree."""

    def __init__(self, sql: Sql, nodes: Versions) -> None:
        self._sql = sql
        self._nodes = nodes
        self.root: bytes | None = None
        self.changes: dict[str, int] = {}

    @property
    def tag(self) -> str | None:
        return None if self.root is None else _tag(self.root)

    def copy(self, sql: Sql) -> "Digest":
        digest = Digest(sql, self._nodes)
        digest.root, digest.changes = self.root, dict(self.changes)
        return digest

    def get(self, name: str) -> int:
        if name in self.changes:
            return self.changes[name]
        node, route, depth = self._top(), _route(name), 0
        while name not in node.entries and (tag := node.children.get(route[depth])):
            depth += 1
            path = route[:depth]
            node = self._cached(path, tag) or self._load(path, tag, self._fetch(_paths_down(route, depth)))
        return node.entries.get(name, 0)

    def items(self) -> Iterator[tuple[str, int]]:
        """Every entry that was saved."""
        return self._under("", self._top(), frozenset())

    def expect(self, nodes: Iterable[tuple[str, bytes]]) -> None:
        """Keep nodes that other processes wrote. Each is opened and checked only if a look-up reaches it."""
        for path, sealed in nodes:
            self._nodes.put((self._sql.tenant, path), _tag(sealed), sealed)

    def save(self, calls: int | None = None) -> None:
        if self.changes:
            rows: list[dict[str, object]] = []
            self.root = self._sealed("", self._changed("", self._top(), self.changes, rows))
            self._sql.upsert(digests, [row | {"calls": calls} for row in rows], "body", "calls")
            self.changes = {}

    def clear(self) -> None:
        self._sql.run(_CLEAR, [{"tenant": self._sql.tenant}])
        self.root, self.changes = None, {}

    def _changed(self, path: str, node: Node, changes: dict[str, int], rows: list[dict[str, object]]) -> Node:
        """The node with these changes. Each descendant that changes with it is added to `rows`."""
        entries, depth = node.entries | changes, len(path)
        passed: defaultdict[str, dict[str, int]] = defaultdict(dict)
        # A name may be a keyed hash of someone who is being erased, so it leaves every level at once.
        for name in [name for name, value in changes.items() if not value]:
            del entries[name]
            if (digit := _route(name)[depth]) in node.children:
                passed[digit][name] = 0
        if len(entries) > _NODE_ENTRIES:
            by_digit = defaultdict(list)
            for name in entries:
                by_digit[_route(name)[depth]].append(name)
            for digit, names in sorted(by_digit.items(), key=lambda each: -len(each[1])):
                if len(entries) > _NODE_ENTRIES:
                    passed[digit] |= {name: entries.pop(name) for name in names}
        children, below = dict(node.children), self._children(path, node, passed)
        for digit, part in passed.items():
            child = self._changed(path + digit, below.get(digit, _EMPTY), part, rows)
            sealed = self._sealed(path + digit, child)
            children[digit] = _tag(sealed)
            rows.append({"tenant": self._sql.tenant, "path": path + digit, "body": sealed})
        return Node(entries, children)

    def _under(self, path: str, node: Node, hidden: Set[str]) -> Iterator[tuple[str, int]]:
        yield from ((name, value) for name, value in node.entries.items() if name not in hidden)
        for digit, child in self._children(path, node, node.children).items():
            yield from self._under(path + digit, child, hidden | node.entries.keys())

    def _children(self, path: str, node: Node, digits: Iterable[str]) -> dict[str, Node]:
        tags = {digit: node.children[digit] for digit in digits if digit in node.children}
        known = {digit: self._cached(path + digit, tag) for digit, tag in tags.items()}
        stored = self._fetch([path + digit for digit, child in known.items() if child is None])
        return {
            digit: child or self._load(path + digit, tags[digit], stored) for digit, child in known.items()
        }

    def _top(self) -> Node:
        if self.root is None:
            return _EMPTY
        tag = _tag(self.root)
        return self._cached("", tag) or self._load("", tag, {"": self.root})

    def _cached(self, path: str, tag: str) -> Node | None:
        node: Node | bytes | None = self._nodes.get((self._sql.tenant, path), tag)
        return self._load(path, tag, {path: node}) if isinstance(node, bytes) else node

    def _fetch(self, paths: list[str]) -> dict[str, bytes]:
        return dict(self._sql.rows_among(_NODES, paths, tenant=self._sql.tenant))

    def _load(self, path: str, tag: str, stored: dict[str, bytes]) -> Node:
        """Open the node at `path`, and cache it with those of its descendants that were fetched too."""
        sealed = stored.get(path)
        try:
            if not isinstance(sealed, bytes) or _tag(sealed) != tag:
                raise InvalidTag
            node = Node(*json.loads(self._sql.keyring.digests.decrypt(sealed, self._place(path))))
        except InvalidTag:
            raise changed_outside(digests.name, f"the path {path!r}") from None
        self._nodes.put((self._sql.tenant, path), tag, node)
        for digit, below in node.children.items():
            if path + digit in stored:
                self._load(path + digit, below, stored)
        return node

    def _sealed(self, path: str, node: Node) -> bytes:
        plain = json.dumps(node, separators=(",", ":")).encode()
        sealed = self._sql.keyring.digests.encrypt(plain, self._place(path))
        self._nodes.put((self._sql.tenant, path), _tag(sealed), node)
        return sealed

    def _place(self, path: str) -> list[bytes]:
        return [f"digest/{path}/{self._sql.tenant}".encode()]


@lru_cache(maxsize=4_096)
def _route(name: str) -> str:
    return hashlib.blake2b(name.encode(), digest_size=_DEPTH // 2).hexdigest()


def _paths_down(route: str, depth: int) -> list[str]:
    return [route[:length] for length in range(depth, depth + 4)]


def _tag(sealed: bytes) -> str:
    return sealed[:_TAG_BYTES].hex()
