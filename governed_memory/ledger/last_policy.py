"""The policy that a memory was last given, under a MAC.

Each tenant's digest notes the newest edition that it has run under, so `verify` finds one that was put back.
"""

import hmac
import time
from contextlib import suppress
from typing import NamedTuple

from governed_memory.errors import TamperedError
from governed_memory.ledger.schema import settings
from governed_memory.ledger.sql import Sql

POLICY = "policy"


class LastPolicy(NamedTuple):
    edition: int = 0
    canonical: str | None = None


def last_policy(sql: Sql) -> LastPolicy:
    if (stored := sql.setting(POLICY)) is None:
        return LastPolicy()
    mac, _, signed = stored.partition(" ")
    if not hmac.compare_digest(mac.encode(), sql.keyring.blind("", POLICY, signed).encode()):
        raise TamperedError(
            "The policy that this memory remembers was changed outside governed-memory. "
            "Open it with policy= to replace that."
        )
    edition, _, canonical = signed.partition(" ")
    return LastPolicy(int(edition), canonical)


def sound_policy(sql: Sql) -> LastPolicy:
    """As `last_policy`, but one that was altered counts as none."""
    with suppress(TamperedError):
        return last_policy(sql)
    return LastPolicy()


def store_policy(sql: Sql, canonical: str) -> LastPolicy:
    # By the clock, so that it is also newer than an edition that was deleted.
    new = LastPolicy(max(time.time_ns(), sound_policy(sql).edition + 1), canonical)
    signed = f"{new.edition} {canonical}"
    value = f"{sql.keyring.blind('', POLICY, signed)} {signed}"
    sql.upsert(settings, [{"name": POLICY, "value": value}], "value")
    return new
