"""Replacing every vector of every tenant: in order of id, with the place committed beside each batch."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

from sqlalchemy import Connection, bindparam, delete, func, select, update

from governed_memory.errors import TamperedError
from governed_memory.ledger.crypto import DataKey
from governed_memory.ledger.embedding import SETTING, Embedding, parsed, searchable_text
from governed_memory.ledger.ledger import Ledger
from governed_memory.ledger.migrations.runner import stored_format
from governed_memory.ledger.records import opened, vector_place
from governed_memory.ledger.schema import records, settings, tenants
from governed_memory.ledger.sql import AnyRow, with_key
from governed_memory.ledger.transaction import Transaction

_PLACE = "reindexed-up-to"
_BATCH = 256
_FORGET = delete(settings).where(settings.c.name == bindparam("of"))
_HAS_VECTOR = records.c.vector.is_not(None)
_LATER = records.c.id > bindparam("after")
_NEXT = with_key(records, "vector").where(_HAS_VECTOR, _LATER).order_by(records.c.id).limit(_BATCH)
_COUNT = select(func.count().label("records")).where(_HAS_VECTOR, _LATER)
# A record that was erased while its batch was being embedded stays empty.
_REPLACE = update(records).where(records.c.id == bindparam("of"), _HAS_VECTOR)
_SPACES = (
    select(records.c.space)
    .distinct()
    .where(records.c.space > bindparam("after"))
    .order_by(records.c.space)
    .limit(_BATCH)
)


class Source(NamedTuple):
    """What a record's vector is made from, and sealed with."""

    id: str
    text: str
    key: DataKey


class Reembedding:
    """The whole ledger, for one transaction."""

    def __init__(self, ledger: Ledger, connection: Connection) -> None:
        self._ledger, self._connection = ledger, connection
        self._sql = ledger.sql_on(connection)

    @property
    def embedding(self) -> Embedding | None:
        stored = self._sql.setting(SETTING)
        return parsed(stored) if stored else None

    @property
    def place(self) -> str:
        """The id of the last record that has its new vector."""
        return self._sql.setting(_PLACE) or ""

    def count_after(self, place: str) -> int:
        return int(self._sql.rows(_COUNT, after=place)[0].records)

    def batch_after(self, place: str) -> list[Source]:
        return [self._source(row) for row in self._sql.rows(_NEXT, after=place)]

    def spaces_after(self, space: str) -> list[str]:
        return [row.space for row in self._sql.rows(_SPACES, after=space)]

    def replace(self, batch: Sequence[Source], vectors: Sequence[bytes]) -> None:
        rows = [
            {"of": id, "vector": key.seal(vector, vector_place(id))}
            for (id, _, key), vector in zip(batch, vectors, strict=True)
        ]
        self._sql.run(_REPLACE, rows)
        self._sql.upsert(settings, [{"name": _PLACE, "value": batch[-1].id}], "value")

    def record(self, embedding: Embedding) -> Iterator[Transaction]:
        """Gives each tenant's transaction, to be audited. Its new revision is how other processes learn."""
        stored_format(self._connection)
        self._sql.upsert(settings, [{"name": SETTING, "value": embedding.stored}], "value")
        self._sql.run(_FORGET, [{"of": _PLACE}])
        for name in self._connection.scalars(select(tenants.c.name)).all():
            transaction = Transaction(self._ledger.sql_on(self._connection, name), lock=True)
            transaction.tenant.next_revision()
            yield transaction
            transaction.flush()

    def _source(self, row: AnyRow) -> Source:
        try:
            record = opened(row, self._sql.key_of(row))
        except TamperedError as error:
            raise TamperedError(
                f"The record {row.id} of the tenant {row.tenant!r} was changed outside governed-memory. "
                "Erase it by its id, and reindex again; or restore the ledger from a backup."
            ) from error
        return Source(record.id, searchable_text(record.content), record.key)


@contextmanager
def reading(ledger: Ledger) -> Iterator[Reembedding]:
    with ledger.database.reading() as connection:
        yield Reembedding(ledger, connection)


@contextmanager
def changing(ledger: Ledger) -> Iterator[Reembedding]:
    """No tenant's transaction runs beside it."""
    with ledger.database.setting_up() as connection:
        ledger.database.hold_writers(connection, tenants)
        yield Reembedding(ledger, connection)
