"""One copy of the erasure log: a folder outside the ledger, which holds three files of signed JSON.

entries.jsonl only grows, and each of its lines lists the random ids of what one transaction destroyed.
people.json has the keyed hashes of erased names. They are sorted, and kept apart from the entries, so that
none leads to a pseudonym. head.json is written last and vouches for both, so a missing line is noticed.
This is a stored format.
"""

import hashlib
import json
import os
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import asdict, dataclass, replace
from datetime import UTC, datetime
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from governed_memory.errors import TamperedError
from governed_memory.kernel import chain
from governed_memory.ledger.folder import keep_out_of_git, private_file, sync

HEAD_FILE = "head.json"
_ENTRIES_FILE, _PEOPLE_FILE = "entries.jsonl", "people.json"
_HEAD, _ENTRY, _PEOPLE = "erasure log", "destroyed", "erased people"


class Entry(NamedTuple):
    """`owners` are the ids whose keys were destroyed, and `line` is the entry as signed JSON."""

    id: str
    owners: list[str]
    line: str


def new_entry(key: Ed25519PrivateKey, id: str, owners: Collection[str]) -> Entry:
    return Entry(id, sorted(owners), _signed(key, _ENTRY, {"id": id, "owners": sorted(owners)}))


def signed_entry(key: Ed25519PrivateKey, line: str) -> Entry | None:
    """The entry on that line, or None unless this key signed it."""
    fields = _verified(key, _ENTRY, line)
    return None if fields is None else Entry(fields["id"], fields["owners"], line)


@dataclass(frozen=True)
class LogHead:
    """Stored as JSON under these field names.

    Attributes:
        size: The bytes of the entries. Any beyond are from a write that was interrupted.
        hash: Of all the entries, in their order.
        position: How far the ledger's own log has been copied.
        last: The id of the ledger's entry at that position.
        time: When anything was last added.
    """

    entries: int = 0
    size: int = 0
    hash: str = ""
    people: int = 0
    position: int = 0
    last: str | None = None
    time: str = ""


class LogCopy:
    """Reading raises `TamperedError` for damage. Write only within an admin transaction."""

    def __init__(self, path: Path, key: Ed25519PrivateKey) -> None:
        self.path, self._key = path, key
        self._entries = path / _ENTRIES_FILE

    def head(self) -> LogHead:
        head = LogHead(**self._statement(HEAD_FILE, _HEAD))
        if head.size and (not self._entries.exists() or self._entries.stat().st_size < head.size):
            raise self._damaged(f"{_ENTRIES_FILE} was cut short")
        return head

    def entries(self) -> Iterator[Entry]:
        head, hash = self.head(), ""
        for number, line in enumerate(islice(self._lines(), head.entries), start=1):
            if (entry := signed_entry(self._key, line)) is None:
                raise self._damaged(f"line {number} of {_ENTRIES_FILE} was changed")
            hash = _extended(hash, line)
            yield entry
        if hash != head.hash:
            raise self._damaged(f"lines of {_ENTRIES_FILE} were removed or replaced")

    def people(self) -> set[str]:
        expected = self.head().people
        found = set(self._statement(_PEOPLE_FILE, _PEOPLE)["people"]) if expected else set()
        if len(found) < expected:
            raise self._damaged(f"{_PEOPLE_FILE} is an older one")
        return found

    def remains(self) -> tuple[Iterator[Entry], set[str]]:
        """The entries and the people that are still signed, whatever the head says."""
        entries = (entry for line in self._lines() if (entry := signed_entry(self._key, line)))
        people = _verified(self._key, _PEOPLE, self._text(_PEOPLE_FILE))
        return entries, set(people["people"] if people else ())

    def create(self) -> None:
        self.path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        self.path.mkdir(mode=0o700)
        _give_to_its_folders_owner(self.path)
        keep_out_of_git(self.path, ["*"])
        self.append(LogHead(), [], None)
        sync(self.path.parent)

    def append(self, head: LogHead, entries: Iterable[Entry], people: Collection[str] | None) -> None:
        """Add entries after `head`, replace the people if any are given, and put all of it on disk."""
        count, hash = head.entries, head.hash
        self._entries.touch(0o600)
        _give_to_its_folders_owner(self._entries)
        with self._entries.open("r+b") as file:
            file.seek(file.truncate(head.size))
            for entry in entries:
                file.write(f"{entry.line}\n".encode())
                count, hash = count + 1, _extended(hash, entry.line)
            size = file.tell()
        sync(self._entries)
        if people:
            self._write(_PEOPLE_FILE, _PEOPLE, {"people": sorted(people)})
            head = replace(head, people=len(people))
        head = replace(head, entries=count, size=size, hash=hash, time=datetime.now(UTC).isoformat())
        self._write(HEAD_FILE, _HEAD, asdict(head))

    def _lines(self) -> Iterator[str]:
        if self._entries.exists():
            with self._entries.open(encoding="utf-8-sig", errors="replace") as file:
                yield from (line.rstrip("\n") for line in file)

    def _text(self, name: str) -> str:
        file = self.path / name
        return file.read_text(encoding="utf-8-sig", errors="replace") if file.exists() else ""

    def _statement(self, name: str, kind: str) -> dict[str, Any]:
        if (fields := _verified(self._key, kind, self._text(name))) is None:
            raise self._damaged(f"{name} is missing or was changed")
        return fields

    def _write(self, name: str, kind: str, fields: Mapping[str, Any]) -> None:
        with private_file(self.path / name) as file:
            file.write(f"{_signed(self._key, kind, fields)}\n".encode())
        _give_to_its_folders_owner(self.path / name)

    def _damaged(self, how: str) -> TamperedError:
        return TamperedError(f"The erasure log {self.path} is damaged: {how}.")


def _give_to_its_folders_owner(path: Path) -> None:
    """Or one command that is run as root would lock the application out of its log."""
    if os.name != "nt" and os.geteuid() == 0 and (folder := path.parent.stat()).st_uid != 0:
        os.chown(path, folder.st_uid, folder.st_gid)


def _extended(hash: str, line: str) -> str:
    return hashlib.sha256(f"{hash}{line}".encode()).hexdigest()


def _signed(key: Ed25519PrivateKey, kind: str, fields: Mapping[str, Any]) -> str:
    return json.dumps({"kind": kind, **fields, "signature": chain.sign_statement(key, kind, fields)})


def _verified(key: Ed25519PrivateKey, kind: str, text: str) -> dict[str, Any] | None:
    try:
        fields = dict(json.loads(text))
    except (ValueError, TypeError, RecursionError):
        return None
    said, signature = fields.pop("kind", None), str(fields.pop("signature", ""))
    is_signed = said == kind and chain.statement_is_signed(key.public_key(), kind, fields, signature)
    return fields if is_signed else None
