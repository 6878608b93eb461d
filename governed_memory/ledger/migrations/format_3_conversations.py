"""Format 3's change to conversations. A row that was tampered with is left as it is, to fail later."""

import json
from contextlib import suppress
from datetime import UTC, datetime

from sqlalchemy import Connection, text

from governed_memory.errors import TamperedError
from governed_memory.ledger.crypto import Keyring

_LIVE = """SELECT id, lookup, person, body, wrapped FROM gm_conversations JOIN gm_keys ON owner = id
    WHERE lookup != id AND id > :after ORDER BY id LIMIT 1000"""
_SAVE = "UPDATE gm_conversations SET body = :body WHERE id = :id"


def date_conversations(connection: Connection, keyring: Keyring) -> None:
    """Format 1 did not note a conversation's last day of use, so its retention counts from today."""
    after, today = "", datetime.now(UTC).date().isoformat()
    while rows := connection.execute(text(_LIVE), {"after": after}).all():
        for row in rows:
            with suppress(TamperedError):
                key = keyring.master.unwrap(row.wrapped, row.id)
                place = f"conversation/{row.id}/{row.lookup}/{row.person}"
                body = json.loads(key.open(row.body, place))
                if not body.get("used_on"):
                    sealed = key.seal(json.dumps(body | {"used_on": today}).encode(), place)
                    connection.execute(text(_SAVE), {"body": sealed, "id": row.id})
        after = rows[-1].id
