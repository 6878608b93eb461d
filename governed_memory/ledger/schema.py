"""The tables. What a user wrote is sealed; `lookup`, `slot`, `space` and `tag` are keyed hashes."""

from sqlalchemy import BigInteger, Boolean, Column, Index, Integer, LargeBinary, MetaData, Table, Text, text

FORMAT = "3"
VERSION_TABLE = "gm_format"
EMBEDDER_SETTING = "embedder"

_HAS_PERSON = text("person IS NOT NULL")

metadata = MetaData()

settings = Table(
    "gm_settings",
    metadata,
    Column("name", Text, primary_key=True),
    Column("value", Text, nullable=False),
)

# Rows are appended, have one size and are zeroed in place: a deleted or moved row would leave a copy behind.
keys = Table(
    "gm_keys",
    metadata,
    Column("owner", Text, primary_key=True),
    Column("wrapped", LargeBinary, nullable=False),
)

# A tenant's row is also its lock.
tenants = Table(
    "gm_tenants",
    metadata,
    Column("name", Text, primary_key=True),
    Column("seq", BigInteger, nullable=False),
    Column("hash", Text, nullable=False),
    Column("revision", BigInteger, nullable=False),
    Column("policy", Text),
    Column("mac", Text, nullable=False),
    # The latest time on its chain, which a clock that is set back does not undo.
    Column("time", Text),
    Column("calls", BigInteger, nullable=False, server_default="0"),
    # The root of the tree whose other nodes are in gm_digests.
    Column("digest", LargeBinary),
)

digests = Table(
    "gm_digests",
    metadata,
    Column("tenant", Text, primary_key=True),
    Column("path", Text, primary_key=True),
    Column("body", LargeBinary, nullable=False),
    # On PostgreSQL, the tenant's count of calls when it was written. It only says what to fetch ahead.
    Column("calls", BigInteger),
    Index("gm_digests_calls", "tenant", "calls", sqlite_where=text("calls IS NOT NULL")),
)

events = Table(
    "gm_events",
    metadata,
    Column("tenant", Text, primary_key=True),
    Column("seq", BigInteger, primary_key=True),
    Column("body", Text, nullable=False),
    Column("signature", LargeBinary, nullable=False),
    sqlite_with_rowid=False,
)

# Where a trimmed chain starts.
anchors = Table(
    "gm_anchors",
    metadata,
    Column("tenant", Text, primary_key=True),
    Column("seq", BigInteger, nullable=False),
    Column("hash", Text, nullable=False),
    Column("signature", LargeBinary, nullable=False),
)

people = Table(
    "gm_people",
    metadata,
    Column("id", Text, primary_key=True),
    Column("tenant", Text, nullable=False),
    Column("lookup", Text, nullable=False),
    Column("name", LargeBinary, nullable=False),
    # A keyed hash of the name without its case, which finds other spellings of it.
    Column("folded", Text),
    Index("gm_people_lookup", "lookup", unique=True),
    Index("gm_people_folded", "folded"),
)

conversations = Table(
    "gm_conversations",
    metadata,
    Column("id", Text, primary_key=True),
    Column("tenant", Text, nullable=False),
    Column("lookup", Text, nullable=False),
    Column("person", Text, nullable=False),
    Column("body", LargeBinary, nullable=False),
    Index("gm_conversations_lookup", "lookup", unique=True),
    Index("gm_conversations_person", "person"),
    sqlite_with_rowid=False,
)

records = Table(
    "gm_records",
    metadata,
    Column("id", Text, primary_key=True),
    Column("tenant", Text, nullable=False),
    Column("space", Text, nullable=False),
    # The versions of one key share a slot. Its tips are the current or last version, and held changes.
    Column("slot", Text, nullable=False),
    Column("tip", Boolean, nullable=False),
    Column("status", Text, nullable=False),
    # The tenant's revision when the row was added, and when it last changed. Caches follow the second.
    Column("position", BigInteger, nullable=False),
    Column("revision", BigInteger, nullable=False),
    Column("state", LargeBinary),
    Column("content", LargeBinary),
    Column("vector", LargeBinary),
    Index("gm_records_changes", "space", "revision"),
    Index("gm_records_slot", "slot", "tip"),
)

tags = Table(
    "gm_tags",
    metadata,
    Column("tag", Text, primary_key=True),
    Column("record", Text, primary_key=True),
    Column("kind", Text, nullable=False),
    Index("gm_tags_record", "record"),
    sqlite_with_rowid=False,
)

flows = Table(
    "gm_flows",
    metadata,
    Column("source", Text, primary_key=True),
    Column("target", Text, primary_key=True),
    Column("kind", Text, nullable=False),
    Column("first_seq", BigInteger, nullable=False),
    Column("last_seq", BigInteger, nullable=False),
    Column("note", LargeBinary),
    Index("gm_flows_target", "target", "first_seq"),
    Index("gm_flows_shares", "target", "kind"),
    sqlite_with_rowid=False,
)

reviews = Table(
    "gm_reviews",
    metadata,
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

state = Table(
    "gm_state",
    metadata,
    Column("conversation", Text, primary_key=True),
    Column("namespace", Text, primary_key=True),
    Column("lookup", Text, primary_key=True),
    Column("seq", BigInteger, nullable=False),
    Column("ordinal", Integer, nullable=False),
    Column("name", LargeBinary, nullable=False),
    Column("value", LargeBinary, nullable=False),
    # Set for an entry about someone other than the conversation's user. It is sealed under their key.
    Column("person", Text),
    Index("gm_state_person", "person", sqlite_where=_HAS_PERSON, postgresql_where=_HAS_PERSON),
)

# What a conversation has seen and passed to tools, in chunks that only grow. Sealed under its key.
evidence = Table(
    "gm_evidence",
    metadata,
    Column("conversation", Text, nullable=False),
    Column("lookup", Text, primary_key=True),
    Column("part", Integer, primary_key=True),
    Column("body", LargeBinary, nullable=False),
    Index("gm_evidence_conversation", "conversation"),
)

api_keys = Table(
    "gm_api_keys",
    metadata,
    Column("id", Text, primary_key=True),
    Column("tenant", Text, nullable=False),
    # A keyed hash of the secret.
    Column("lookup", Text, nullable=False),
    Column("status", Text, nullable=False),
    Column("body", LargeBinary, nullable=False),
    Index("gm_api_keys_lookup", "lookup", unique=True),
)

policies = Table(
    "gm_policies",
    metadata,
    Column("id", Text, primary_key=True),
    Column("tenant", Text, nullable=False),
    Column("version", BigInteger, nullable=False),
    Column("body", LargeBinary, nullable=False),
    Index("gm_policies_version", "tenant", "version", unique=True),
)

erasures = Table(
    "gm_erasures",
    metadata,
    Column("id", Text, primary_key=True),
    Column("tenant", Text, nullable=False),
    Column("status", Text, nullable=False),
    Column("seq", BigInteger, nullable=False),
    # Of the idempotency key; until there is one, the row's id.
    Column("lookup", Text, nullable=False),
    # The plan is sealed, and goes when the erasure starts. The work and the receipt hold only ids.
    Column("plan", LargeBinary),
    Column("work", Text),
    Column("receipt", Text),
    Index("gm_erasures_lookup", "lookup", unique=True),
    Index("gm_erasures_status", "tenant", "status", "seq"),
)

# Webhooks that wait for their receiver. `due` is in Unix seconds.
outbox = Table(
    "gm_outbox",
    metadata,
    Column("id", Text, primary_key=True),
    Column("tenant", Text, nullable=False),
    Column("seq", BigInteger, nullable=False),
    Column("due", BigInteger, nullable=False),
    Column("attempts", Integer, nullable=False),
    Column("body", LargeBinary, nullable=False),
    Index("gm_outbox_order", "tenant", "seq"),
)

# The whole ledger's, not a tenant's. Each line is signed, and gets its position after its commit.
erasure_log = Table(
    "gm_erasure_log",
    metadata,
    Column("id", Text, primary_key=True),
    Column("position", BigInteger),
    Column("line", Text, nullable=False),
    Index("gm_erasure_log_position", "position", unique=True),
)

# Keyed hashes of erased names, which imports leave out. No column or row order ties one to a pseudonym.
erased_people = Table(
    "gm_erased_people",
    metadata,
    Column("lookup", Text, primary_key=True),
    sqlite_with_rowid=False,
)
