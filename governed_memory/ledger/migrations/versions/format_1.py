"""Format 1: the first tables."""

from alembic import op
from sqlalchemy import BigInteger, Boolean, Column, Index, Integer, LargeBinary, Text

revision = "1"
down_revision = None


def upgrade() -> None:
    op.create_table(
        "gm_settings",
        Column("name", Text, primary_key=True),
        Column("value", Text, nullable=False),
    )
    op.create_table(
        "gm_keys",
        Column("owner", Text, primary_key=True),
        Column("wrapped", LargeBinary, nullable=False),
    )
    op.create_table(
        "gm_tenants",
        Column("name", Text, primary_key=True),
        Column("seq", BigInteger, nullable=False),
        Column("hash", Text, nullable=False),
        Column("revision", BigInteger, nullable=False),
        Column("policy", Text),
        Column("mac", Text, nullable=False),
    )
    op.create_table(
        "gm_events",
        Column("tenant", Text, primary_key=True),
        Column("seq", BigInteger, primary_key=True),
        Column("body", Text, nullable=False),
        Column("signature", LargeBinary, nullable=False),
        sqlite_with_rowid=False,
    )
    op.create_table(
        "gm_people",
        Column("id", Text, primary_key=True),
        Column("tenant", Text, nullable=False),
        Column("lookup", Text, nullable=False),
        Column("name", LargeBinary, nullable=False),
        Index("gm_people_lookup", "lookup", unique=True),
    )
    op.create_table(
        "gm_conversations",
        Column("id", Text, primary_key=True),
        Column("tenant", Text, nullable=False),
        Column("lookup", Text, nullable=False),
        Column("person", Text, nullable=False),
        Column("body", LargeBinary, nullable=False),
        Index("gm_conversations_lookup", "lookup", unique=True),
        Index("gm_conversations_person", "person"),
        sqlite_with_rowid=False,
    )
    op.create_table(
        "gm_records",
        Column("id", Text, primary_key=True),
        Column("tenant", Text, nullable=False),
        Column("space", Text, nullable=False),
        Column("slot", Text, nullable=False),
        Column("tip", Boolean, nullable=False),
        Column("status", Text, nullable=False),
        Column("position", BigInteger, nullable=False),
        Column("revision", BigInteger, nullable=False),
        Column("state", LargeBinary),
        Column("content", LargeBinary),
        Column("vector", LargeBinary),
        Index("gm_records_changes", "space", "revision"),
        Index("gm_records_slot", "slot", "tip"),
    )
    op.create_table(
        "gm_tags",
        Column("tag", Text, primary_key=True),
        Column("record", Text, primary_key=True),
        Column("kind", Text, nullable=False),
        Index("gm_tags_record", "record"),
        sqlite_with_rowid=False,
    )
    op.create_table(
        "gm_flows",
        Column("source", Text, primary_key=True),
        Column("target", Text, primary_key=True),
        Column("kind", Text, nullable=False),
        Column("first_seq", BigInteger, nullable=False),
        Column("last_seq", BigInteger, nullable=False),
        Column("note", LargeBinary),
        Index("gm_flows_target", "target"),
        sqlite_with_rowid=False,
    )
    op.create_table(
        "gm_reviews",
        Column("id", Text, primary_key=True),
        Column("tenant", Text, nullable=False),
        Column("conversation", Text, nullable=False),
        Column("lookup", Text, nullable=False),
        Column("status", Text, nullable=False),
        Column("seq", BigInteger, nullable=False),
        Column("body", LargeBinary, nullable=False),
        Index("gm_reviews_lookup", "lookup", "seq"),
        Index("gm_reviews_queue", "tenant", "status", "seq"),
        Index("gm_reviews_conversation", "conversation"),
    )
    op.create_table(
        "gm_state",
        Column("conversation", Text, primary_key=True),
        Column("namespace", Text, primary_key=True),
        Column("lookup", Text, primary_key=True),
        Column("seq", BigInteger, nullable=False),
        Column("ordinal", Integer, nullable=False),
        Column("name", LargeBinary, nullable=False),
        Column("value", LargeBinary, nullable=False),
    )
