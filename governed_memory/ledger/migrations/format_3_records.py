"""Format 3's changes to tenants and records. A row that was tampered with is left as it is, to fail later."""

import json
from collections.abc import Iterator
from contextlib import suppress
from datetime import datetime
from hashlib import sha256
from typing import Any

from sqlalchemy import Connection, text

from governed_memory.errors import TamperedError
from governed_memory.ledger.crypto import Keyring

_HEADS = """SELECT name, gm_tenants.seq, hash, revision, policy, mac, body FROM gm_tenants
    LEFT JOIN gm_events ON tenant = name AND gm_events.seq = gm_tenants.seq"""
_RECORDS = """SELECT id, tenant, space, slot, status, tip, position, state, content, wrapped
    FROM gm_records JOIN gm_keys ON owner = id WHERE content IS NOT NULL"""
_TAG = "INSERT INTO gm_tags (tag, record, kind) VALUES (:tag, :id, 'quarantine')"
_PAGE = f"{_RECORDS} AND id > :after ORDER BY id LIMIT 1000"
_REPLACED = f"""{_RECORDS} AND slot = :slot AND position < :position
    AND status IN ('superseded', 'retracted') ORDER BY position DESC LIMIT 1"""


def date_tenants(connection: Connection, keyring: Keyring) -> None:
    """Put the time of each tenant's last event under the MAC of its head."""
    for row in connection.execute(text(_HEADS)).all():
        head = (row.name, "head", row.seq, row.hash, row.revision, row.policy)
        if row.mac != keyring.blind(*head):
            continue
        time = None
        with suppress(ValueError, KeyError, TypeError):  # `verify` reports a missing or unreadable event.
            time = datetime.fromisoformat(json.loads(row.body)["time"]).isoformat()
        connection.execute(
            text("UPDATE gm_tenants SET time = :time, calls = seq, mac = :mac WHERE name = :name"),
            {"time": time, "mac": keyring.blind(*head, time, row.seq, None), "name": row.name},
        )


def restate_records(connection: Connection, keyring: Keyring) -> None:
    """File each record with no key under its exact text, date format 1's approvals, and tag quarantines."""
    for row in _records(connection):
        with suppress(TamperedError):
            key = keyring.master.unwrap(row.wrapped, row.id)
            content = json.loads(key.open(row.content, f"record/{row.id}/content"))
            state = _state(keyring, row)
            if state["standing"].get("quarantines"):
                connection.execute(
                    text(_TAG), {"tag": keyring.blind(row.tenant, "quarantine", ""), "id": row.id}
                )
            is_repeatable = "key" not in content and "at" not in content
            slot = _slot_of_text(keyring, row, content, state) if is_repeatable else row.slot
            dated = state | _approval(connection, keyring, row, content, state)
            if (slot, dated) != (row.slot, state):
                sealed = key.seal(json.dumps(dated).encode(), _place(row, slot))
                connection.execute(
                    text("UPDATE gm_records SET slot = :slot, state = :state WHERE id = :id"),
                    {"slot": slot, "state": sealed, "id": row.id},
                )


def _records(connection: Connection) -> Iterator[Any]:
    after = ""
    while rows := connection.execute(text(_PAGE), {"after": after}).all():
        yield from rows
        after = rows[-1].id


def _slot_of_text(keyring: Keyring, row: Any, content: dict[str, Any], state: dict[str, Any]) -> str:
    label = state["standing"]["label"]
    labelled = [*(sorted(label[part]) for part in ("origins", "purposes", "sensitivity")), label["flagged"]]
    said = [content["text"], content.get("metadata", {}), content.get("kind"), content.get("index", True)]
    digest = sha256(json.dumps([*said, labelled], sort_keys=True).encode()).hexdigest()
    return keyring.blind(row.tenant, "slot", row.space, content.get("namespace", []), "text", digest)


def _approval(
    connection: Connection, keyring: Keyring, row: Any, content: dict[str, Any], state: dict[str, Any]
) -> dict[str, str]:
    """An approved version became current when the one before it was retired, not when it was written."""
    if (
        state["version"] == 1
        or "valid_from" in state
        or row.status not in ("active", "superseded", "retracted")
    ):
        return {}
    before = connection.execute(text(_REPLACED), {"slot": row.slot, "position": row.position}).first()
    retired = _state(keyring, before).get("retired_at") if before else None
    if retired and datetime.fromisoformat(retired) > datetime.fromisoformat(content["written_at"]):
        return {"valid_from": retired}
    return {}


def _state(keyring: Keyring, row: Any) -> dict[str, Any]:
    key = keyring.master.unwrap(row.wrapped, row.id)
    state: dict[str, Any] = json.loads(key.open(row.state, _place(row, row.slot)))
    return state


def _place(row: Any, slot: str) -> str:
    return f"record/{row.id}/state/{row.space}/{slot}/{row.status}/{row.tip:d}/{row.tenant}"
