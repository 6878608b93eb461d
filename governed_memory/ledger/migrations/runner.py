"""Bringing a ledger to the current format."""

import threading
from pathlib import Path

from sqlalchemy import Connection, column, inspect, select, table

from governed_memory.errors import FormatError
from governed_memory.ledger.crypto import Keyring
from governed_memory.ledger.forks import PerProcess
from governed_memory.ledger.schema import FORMAT, VERSION_TABLE

# Alembic keeps the connection in a global, so two threads would migrate each other's databases.
_ALEMBIC = PerProcess(threading.Lock)


def stored_format(connection: Connection) -> str | None:
    """None for an empty database. Raises FormatError for a format that this release does not know."""
    if not inspect(connection).has_table(VERSION_TABLE):
        return None
    found: str | None = connection.scalar(select(table(VERSION_TABLE, column("version_num"))))
    if found is None or not found.isdecimal() or int(found) > int(FORMAT):
        raise FormatError(
            f"This memory has format {found!r}, from a newer release; this one reads up to format {FORMAT}. "
            "Upgrade governed-memory to open it."
        )
    return found


def migrate(connection: Connection, keyring: Keyring | None = None, *, to: str = FORMAT) -> None:
    """Bring the tables to a format. `keyring` is None only for an empty database."""
    # Importing Alembic takes longer than opening a current ledger does.
    from alembic import command
    from alembic.config import Config

    config = Config(attributes={"connection": connection, "keyring": keyring})
    config.set_main_option("script_location", str(Path(__file__).parent).replace("%", "%%"))
    with _ALEMBIC.get():
        command.upgrade(config, to)
