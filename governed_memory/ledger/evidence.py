"""The logs of what a conversation has seen and passed to tools, sealed under its key."""

import json
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import replace

from sqlalchemy import bindparam, select

from governed_memory.errors import TamperedError
from governed_memory.kernel.evidence import Channel, Note, Way, text_of
from governed_memory.ledger.conversations import Conversations, StoredConversation
from governed_memory.ledger.groups import LAST_EVIDENCE, LAST_PART, Rows
from governed_memory.ledger.schema import evidence
from governed_memory.ledger.sql import AnyRow, Sql
from governed_memory.limits import MAX_EVIDENCE_BYTES

# A log's last chunk is rewritten until it is this long, so that many small notes make few rows.
_CHUNK_BYTES = 32 * 2**10
_ALL = select(evidence).where(evidence.c.conversation == bindparam("of"))


class EvidenceLogs:
    """One log for each channel of a conversation. A chunk is a line that names the channel, then notes."""

    def __init__(self, sql: Sql, rows: Rows, conversations: Conversations) -> None:
        self._sql, self._rows = sql, rows
        self._conversations = conversations

    def append(self, owner: StoredConversation, notes: Iterable[Note], seq: int) -> None:
        """Past the bound nothing more is kept, and the conversation is marked as having overflowed."""
        for note in notes:
            if not owner.body.evidence_overflowed:
                self._append(owner, note, seq)

    def logs(self, owner: StoredConversation) -> list[tuple[Channel, bytes]]:
        if not owner.body.evidence_bytes:
            return []
        chunks: dict[bytes, list[bytes]] = defaultdict(list)
        for row in sorted(self._sql.rows(_ALL, of=owner.id), key=lambda row: row.part):
            heading, notes = _open(owner, row)
            chunks[heading].append(notes)
        logs = [(_channel(heading), b"".join(parts)) for heading, parts in chunks.items()]
        # A deleted chunk would let a secret through `not_from`.
        if sum(len(log) for _, log in logs) < owner.body.evidence_bytes:
            raise TamperedError(
                f"The ledger's evidence {owner.id} was changed outside governed-memory. "
                "Restore it from a backup."
            )
        return logs

    def texts(self, owner: StoredConversation) -> list[str]:
        """All that is kept, as text with its ASCII letters in lower case."""
        return [text_of(log) for _, log in self.logs(owner)]

    def _append(self, owner: StoredConversation, note: Note, seq: int) -> None:
        lookup = self._sql.blind("evidence", owner.id, *note.channel)
        last = self._rows.one(LAST_EVIDENCE, lookup)
        notes = _open(owner, last)[1] if last else b""
        # Only a value's first note counts, and the same records are often read again and again.
        if note.body in notes:
            return
        entry = note.entry(seq)
        size = owner.body.evidence_bytes + len(entry)
        if size > MAX_EVIDENCE_BYTES:
            self._conversations.save(owner, replace(owner.body, evidence_overflowed=True))
            return

        def chunk(part: int, notes: bytes) -> dict[str, object]:
            plain = b"%s\n%s" % (json.dumps(note.channel).encode(), notes)
            body = owner.key.seal(plain, _place(owner.id, lookup, part))
            return {"conversation": owner.id, "lookup": lookup, "part": part, "body": body}

        if len(notes) >= _CHUNK_BYTES:
            self._rows.insert(evidence, [chunk(owner.body.evidence_bytes, notes)])
            notes = b""
        grown = chunk(LAST_PART, notes + entry)
        if last:
            self._rows.update(evidence, [(last, {"body": grown["body"]})])
        else:
            self._rows.insert(evidence, [grown])
        self._conversations.save(owner, replace(owner.body, evidence_bytes=size))


def _open(owner: StoredConversation, row: AnyRow) -> tuple[bytes, bytes]:
    heading, _, notes = owner.key.open(row.body, _place(owner.id, row.lookup, row.part)).partition(b"\n")
    return heading, notes


def _channel(heading: bytes) -> Channel:
    way, source, tool = json.loads(heading)
    return Channel(Way(way), source, tool)


def _place(conversation: str, lookup: str, part: int) -> str:
    return f"evidence/{conversation}/{lookup}/{part}"
