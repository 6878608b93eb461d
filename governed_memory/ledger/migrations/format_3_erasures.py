"""Format 3's erasure log starts with everything that was destroyed before there was one."""

from sqlalchemy import Connection, text

from governed_memory.ledger.crypto import DESTROYED, Keyring
from governed_memory.ledger.erasure_files import new_entry
from governed_memory.ledger.sql import new_id

# A zeroed key beside a row that still has content is damage, which a restore should mend and not repeat.
_DESTROYED = """SELECT owner FROM gm_keys WHERE owner > :after AND wrapped = :zeros
    AND NOT EXISTS (SELECT 1 FROM gm_records WHERE id = owner AND content IS NOT NULL)
    AND NOT EXISTS (SELECT 1 FROM gm_conversations WHERE id = owner AND lookup != id)
    AND NOT EXISTS (SELECT 1 FROM gm_reviews WHERE id = owner)
    AND NOT EXISTS (SELECT 1 FROM gm_people WHERE id = owner)
    ORDER BY owner LIMIT 1000"""


def log_earlier_erasures(connection: Connection, keyring: Keyring) -> None:
    after = ""
    while owners := connection.scalars(text(_DESTROYED), {"after": after, "zeros": DESTROYED}).all():
        entry = new_entry(keyring.signing, new_id("log"), owners)
        values = {"id": entry.id, "line": entry.line}
        connection.execute(text("INSERT INTO gm_erasure_log (id, line) VALUES (:id, :line)"), values)
        after = owners[-1]
