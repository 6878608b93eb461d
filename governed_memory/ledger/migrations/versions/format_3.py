"""Format 3: each tenant's latest time, and where a conversation's values came from."""

from alembic import context, op
from sqlalchemy import Column, Integer, LargeBinary, Text

from governed_memory.ledger.migrations.format_3_records import date_tenants, restate_records

revision = "3"
down_revision = "2"


def upgrade() -> None:
    op.add_column("gm_tenants", Column("time", Text))
    op.create_table(
        "gm_evidence",
        Column("conversation", Text, primary_key=True),
        Column("lookup", Text, primary_key=True),
        Column("part", Integer, primary_key=True),
        Column("body", LargeBinary, nullable=False),
    )
    if keyring := context.config.attributes["keyring"]:
        date_tenants(op.get_bind(), keyring)
        restate_records(op.get_bind(), keyring)
