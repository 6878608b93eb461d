"""Format 3's change to the Mem0 shim's runs. A row that was tampered with is left as it is, to fail later."""

import json
from contextlib import suppress
from hashlib import sha256
from typing import Any

from sqlalchemy import Connection, text

from governed_memory.errors import TamperedError
from governed_memory.ledger.crypto import Keyring

_STAND_INS = ("mem0 run ", "mem0 agent ")
_LIVE = """SELECT id, tenant, lookup, person, body, wrapped FROM gm_conversations JOIN gm_keys ON owner = id
    WHERE lookup != id AND id > :after ORDER BY id LIMIT 1000"""
_RENAME = """UPDATE gm_conversations SET lookup = :lookup, body = :body
    WHERE id = :id AND NOT EXISTS (SELECT 1 FROM gm_conversations WHERE lookup = :lookup)"""


def rename_mem0_runs(connection: Connection, keyring: Keyring) -> None:
    """Move each run that has no user from its `run_id` to the private id where the shim finds its label."""
    after = ""
    while rows := connection.execute(text(_LIVE), {"after": after}).all():
        for row in rows:
            with suppress(TamperedError):
                _rename(connection, keyring, row)
        after = rows[-1].id


def _rename(connection: Connection, keyring: Keyring, row: Any) -> None:
    key = keyring.master.unwrap(row.wrapped, row.id)
    body = json.loads(key.open(row.body, f"conversation/{row.id}/{row.lookup}/{row.person}"))
    if not body["user"].startswith(_STAND_INS) or body["name"].startswith("mem0:"):
        return
    owner = json.dumps([body["name"], body["user"], body.get("purpose")])
    name = "mem0:" + sha256(owner.encode()).hexdigest()
    lookup = keyring.blind(row.tenant, "conversation", name)
    sealed = key.seal(
        json.dumps(body | {"name": name}).encode(), f"conversation/{row.id}/{lookup}/{row.person}"
    )
    connection.execute(text(_RENAME), {"id": row.id, "lookup": lookup, "body": sealed})
