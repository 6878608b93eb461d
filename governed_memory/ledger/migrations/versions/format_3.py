"""Format 3: each tenant's latest time, a conversation's evidence, and a caseless look-up of people."""

import unicodedata

from alembic import context, op
from sqlalchemy import BigInteger, Column, Connection, Integer, LargeBinary, Text, text

from governed_memory.errors import TamperedError
from governed_memory.ledger.crypto import Keyring
from governed_memory.ledger.migrations.format_3_conversations import date_conversations
from governed_memory.ledger.migrations.format_3_erasures import log_earlier_erasures
from governed_memory.ledger.migrations.format_3_mem0 import rename_mem0_runs
from governed_memory.ledger.migrations.format_3_records import date_tenants, restate_records

revision = "3"
down_revision = "2"

_PEOPLE = """SELECT id, tenant, name, wrapped FROM gm_people JOIN gm_keys ON owner = id
    WHERE id > :after ORDER BY id LIMIT 1000"""


def upgrade() -> None:
    op.add_column("gm_tenants", Column("time", Text))
    op.add_column("gm_tenants", Column("calls", BigInteger, nullable=False, server_default="0"))
    # The ledger fills in the digests when the migrations are done.
    op.add_column("gm_tenants", Column("digest", LargeBinary))
    op.create_table(
        "gm_digests",
        Column("tenant", Text, primary_key=True),
        Column("path", Text, primary_key=True),
        Column("body", LargeBinary, nullable=False),
        Column("calls", BigInteger),
    )
    op.create_index(
        "gm_digests_calls", "gm_digests", ["tenant", "calls"], sqlite_where=text("calls IS NOT NULL")
    )
    op.create_table(
        "gm_evidence",
        Column("conversation", Text, nullable=False),
        Column("lookup", Text, primary_key=True),
        Column("part", Integer, primary_key=True),
        Column("body", LargeBinary, nullable=False),
    )
    op.create_index("gm_evidence_conversation", "gm_evidence", ["conversation"])
    op.drop_index("gm_flows_target")
    op.create_index("gm_flows_target", "gm_flows", ["target", "first_seq"])
    op.create_index("gm_flows_shares", "gm_flows", ["target", "kind"])
    op.add_column("gm_people", Column("folded", Text))
    op.create_index("gm_people_folded", "gm_people", ["folded"])
    op.create_table(
        "gm_erasure_log",
        Column("id", Text, primary_key=True),
        Column("position", BigInteger),
        Column("line", Text, nullable=False),
    )
    op.create_index("gm_erasure_log_position", "gm_erasure_log", ["position"], unique=True)
    op.create_table("gm_erased_people", Column("lookup", Text, primary_key=True), sqlite_with_rowid=False)
    op.create_table(
        "gm_outbox",
        Column("id", Text, primary_key=True),
        Column("tenant", Text, nullable=False),
        Column("seq", BigInteger, nullable=False),
        Column("due", BigInteger, nullable=False),
        Column("attempts", Integer, nullable=False),
        Column("body", LargeBinary, nullable=False),
    )
    op.create_index("gm_outbox_order", "gm_outbox", ["tenant", "seq"])
    op.create_table(
        "gm_policies",
        Column("id", Text, primary_key=True),
        Column("tenant", Text, nullable=False),
        Column("version", BigInteger, nullable=False),
        Column("body", LargeBinary, nullable=False),
    )
    op.create_index("gm_policies_version", "gm_policies", ["tenant", "version"], unique=True)
    # A new ledger has no keys yet, and nothing to convert.
    if keyring := context.config.attributes["keyring"]:
        date_tenants(op.get_bind(), keyring)
        restate_records(op.get_bind(), keyring)
        date_conversations(op.get_bind(), keyring)
        rename_mem0_runs(op.get_bind(), keyring)
        _fold_names(op.get_bind(), keyring)
        log_earlier_erasures(op.get_bind(), keyring)


def _fold_names(connection: Connection, keyring: Keyring) -> None:
    after = ""
    while rows := connection.execute(text(_PEOPLE), {"after": after}).all():
        for row in rows:
            try:
                name = keyring.master.unwrap(row.wrapped, row.id).open(row.name, f"person/{row.id}").decode()
            except TamperedError:
                continue  # One bad row must not lock everyone out.
            folded = unicodedata.normalize("NFKC", name).casefold().strip()
            values = {"id": row.id, "folded": keyring.blind(row.tenant, "folded name", folded)}
            connection.execute(text("UPDATE gm_people SET folded = :folded WHERE id = :id"), values)
        after = rows[-1].id
