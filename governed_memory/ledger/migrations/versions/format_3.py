"""Format 3: each tenant's latest time."""

from alembic import op
from sqlalchemy import Column, Text

revision = "3"
down_revision = "2"


def upgrade() -> None:
    op.add_column("gm_tenants", Column("time", Text))
