"""Run by Alembic inside the transaction that opens the ledger."""

from alembic import context

from governed_memory.ledger.schema import VERSION_TABLE

# Alembic loads this file under a name of its own; a plain import must do nothing.
if __name__ != "governed_memory.ledger.migrations.env":
    context.configure(connection=context.config.attributes["connection"], version_table=VERSION_TABLE)
    context.run_migrations()
