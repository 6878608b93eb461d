"""Counts from the clear columns. Nothing is decrypted."""

from dataclasses import dataclass

from sqlalchemy import ColumnElement, Connection, Table, func, select

from governed_memory.kernel.labels import Status
from governed_memory.ledger import schema
from governed_memory.ledger.database import Database
from governed_memory.ledger.erasures import ErasureStatus
from governed_memory.ledger.schema import conversations, erasures, events, people, records, reviews


@dataclass(frozen=True)
class Stats:
    """What one tenant holds.

    Attributes:
        records: By stored status. A quarantined or expired record counts under the status beneath.
        spaces: Those with a record that is not purged.
        reviews: By status.
        events: Those kept, so without any that were trimmed.
        erasures: Those carried out or begun.
        ledger_bytes: Of the whole ledger, all tenants together.
    """

    tenant: str
    records: dict[str, int]
    spaces: int
    people: int
    conversations: int
    reviews: dict[str, int]
    events: int
    erasures: int
    ledger_bytes: int


def stats(database: Database, tenant: str) -> Stats:
    with database.reading() as connection:

        def count(table: Table, *conditions: ColumnElement[bool]) -> int:
            return connection.scalar(select(func.count()).where(table.c.tenant == tenant, *conditions)) or 0

        def by_status(table: Table) -> dict[str, int]:
            status = table.c.status
            counts = select(status, func.count()).where(table.c.tenant == tenant).group_by(status)
            return {row[0]: row[1] for row in connection.execute(counts.order_by(status))}

        spaces = select(func.count(records.c.space.distinct())).where(
            records.c.tenant == tenant, records.c.status != Status.PURGED.value
        )
        return Stats(
            tenant=tenant,
            records=by_status(records),
            spaces=connection.scalar(spaces) or 0,
            people=count(people),
            # An erased conversation leaves an empty row.
            conversations=count(conversations, conversations.c.body != b""),
            reviews=by_status(reviews),
            events=count(events),
            erasures=count(erasures, erasures.c.status == ErasureStatus.STARTED.value),
            ledger_bytes=_size(connection),
        )


def _size(connection: Connection) -> int:
    if connection.dialect.name == "sqlite":
        pages = "SELECT page_count * page_size FROM pragma_page_count, pragma_page_size"
        return int(connection.exec_driver_sql(pages).scalar_one())
    sizes = (func.pg_total_relation_size(func.to_regclass(name)) for name in schema.metadata.tables)
    return sum(connection.execute(select(*sizes)).one())
