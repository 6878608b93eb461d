"""The log of what flowed where, from which lineage is worked out."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass

from pydantic import TypeAdapter
from sqlalchemy import bindparam, select

from governed_memory.kernel.lineage import Flow, FlowKind
from governed_memory.ledger.conversations import StoredConversation
from governed_memory.ledger.schema import flows
from governed_memory.ledger.sql import AnyRow, Sql, new_id


@dataclass(frozen=True)
class Observation:
    """Outside text that entered a conversation. Stored as JSON under these field names."""

    source: str
    tool: str | None = None
    ref: str | None = None
    flagged: bool = False


_OBSERVATION = TypeAdapter(Observation)
_FROM = select(flows).where(flows.c.source.in_(bindparam("among", expanding=True)))
_INTO = select(flows).where(flows.c.target == bindparam("target")).order_by(flows.c.first_seq, flows.c.source)
_SHARED_INTO = _INTO.where(flows.c.kind == FlowKind.SHARE.value)
_NOTE = select(flows.c.note).where(flows.c.source == bindparam("source"))


class Flows:
    def __init__(self, sql: Sql) -> None:
        self._sql = sql
        self._pending: dict[tuple[str, str], dict[str, object]] = {}

    def add(self, kind: FlowKind, source: str, target: str, seq: int, note: bytes | None = None) -> None:
        row = self._pending.setdefault(
            (source, target),
            {"source": source, "target": target, "kind": kind.value, "first_seq": seq, "note": note},
        )
        row["last_seq"] = seq

    def add_observation(self, conversation: StoredConversation, observation: Observation, seq: int) -> None:
        id = new_id("o")
        note = conversation.key.seal(_OBSERVATION.dump_json(observation), f"observation/{id}")
        self.add(FlowKind.OBSERVE, id, conversation.id, seq, note)

    def observation(self, conversation: StoredConversation, id: str) -> Observation:
        (row,) = self._sql.rows(_NOTE, source=id)
        return _OBSERVATION.validate_json(conversation.key.open(row.note, f"observation/{id}"))

    def out_of(self, sources: Collection[str]) -> list[Flow]:
        return [_flow(row) for row in self._sql.rows_among(_FROM, sources)]

    def into(self, target: str) -> Iterator[Flow]:
        return map(_flow, self._sql.rows(_INTO, target=target))

    def shared_into(self, conversation: str) -> Iterator[Flow]:
        """Only the flows from other conversations."""
        return map(_flow, self._sql.rows(_SHARED_INTO, target=conversation))

    def flush(self) -> None:
        rows = self._pending.values()
        # A record never changes, so only between conversations does a second flow carry anything new.
        self._sql.upsert(flows, [row for row in rows if row["kind"] == FlowKind.SHARE], "last_seq")
        self._sql.upsert(flows, [row for row in rows if row["kind"] != FlowKind.SHARE])
        self._pending = {}


def _flow(row: AnyRow) -> Flow:
    return Flow(row.source, row.target, FlowKind(row.kind), row.first_seq, row.last_seq)
