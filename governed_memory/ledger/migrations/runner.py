"""Bringing a ledger to the current format."""

import threading
from pathlib import Path

from sqlalchemy import (
    Column,
    Connection,
    MetaData,
    PrimaryKeyConstraint,
    String,
    Table,
    insert,
    inspect,
    select,
)

from governed_memory.errors import FormatError
from governed_memory.ledger.crypto import Keyring
from governed_memory.ledger.forks import PerProcess
from governed_memory.ledger.schema import FORMAT, VERSION_TABLE, metadata

# Alembic keeps the connection in a global, so two threads would migrate each other's databases.
_ALEMBIC = PerProcess(threading.Lock)
# As Alembic makes it.
_version = Table(
    VERSION_TABLE,
    MetaData(),
    Column("version_num", String(32), nullable=False),
    PrimaryKeyConstraint("version_num", name=f"{VERSION_TABLE}_pkc"),
)


def stored_format(connection: Connection) -> str | None:
    """The ledger's format, or None for an empty database. Raises FormatError for an unknown one."""
    if not inspect(connection).has_table(VERSION_TABLE):
        return None
    found: str | None = connection.scalar(select(_version))
    if found is None or not found.isdecimal() or int(found) > int(FORMAT):
        raise FormatError(
            f"This memory has format {found!r}, from a newer release; this one reads up to format {FORMAT}. "
            "Upgrade governed-memory to open it."
        )
    return found


def create_tables(connection: Connection, format: str = FORMAT) -> None:
    """Create a ledger's tables in an empty database. An older format is for the backup of an older ledger."""
    if format != FORMAT:
        migrate(connection, None, to=format)
        return
    metadata.create_all(connection, checkfirst=False)
    _version.create(connection)
    connection.execute(insert(_version), {"version_num": FORMAT})


def migrate(connection: Connection, keyring: Keyring | None, *, to: str = FORMAT) -> None:
    """Upgrade the tables and their rows. `keyring` is None only for an empty database."""
    # Importing Alembic takes longer than opening a current ledger does.
    from alembic import command
    from alembic.config import Config

    config = Config(attributes={"connection": connection, "keyring": keyring})
    config.set_main_option("script_location", str(Path(__file__).parent).replace("%", "%%"))
    with _ALEMBIC.get():
        command.upgrade(config, to)
