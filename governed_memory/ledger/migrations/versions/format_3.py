"""Format 3: each tenant's latest time, and where a conversation's values came from."""

from alembic import op
from sqlalchemy import Column, Integer, LargeBinary, Text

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
