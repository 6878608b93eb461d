"""Input past these is refused before any work is done."""

MAX_TEXT_CHARS = 1_000_000
MAX_METADATA_CHARS = 1_000_000
MAX_NAME_CHARS = 4_096
# PostgreSQL indexes a tenant's name as it is, in at most about 2,700 bytes.
MAX_TENANT_CHARS = 512
MAX_NAMES = 1_000
MAX_NESTING = 64
MAX_BATCH = 100_000
MAX_K = 10_000
MAX_STATE_BYTES = 256 * 2**20
MAX_QUERY_TERMS = 256
# Of what one conversation has seen. More is not refused, but no value vouches for an action after it.
MAX_EVIDENCE_BYTES = 16 * 2**20
