"""The policy that a memory was last given, for whoever opens it without one."""

import hmac

from governed_memory.errors import TamperedError
from governed_memory.ledger.ledger import Ledger
from governed_memory.ledger.schema import settings

_SETTING = "policy"


def remembered_policy(ledger: Ledger) -> str | None:
    """Its canonical JSON, or None if the memory was never given one."""
    stored = _stored(ledger)
    if stored is None:
        return None
    canonical = stored.partition(" ")[2]
    if not hmac.compare_digest(stored.encode(), _with_mac(ledger, canonical).encode()):
        raise TamperedError(
            "The policy that this memory remembers was changed outside governed-memory. "
            "Open it with policy= to replace that."
        )
    return canonical


def remember_policy(ledger: Ledger, canonical: str) -> None:
    value = _with_mac(ledger, canonical)
    if _stored(ledger) != value:
        with ledger.database.setting_up() as connection:
            ledger.sql_on(connection).upsert(settings, [{"name": _SETTING, "value": value}], "value")


def _stored(ledger: Ledger) -> str | None:
    with ledger.database.reading() as connection:
        return ledger.sql_on(connection).setting(_SETTING)


def _with_mac(ledger: Ledger, canonical: str) -> str:
    return f"{ledger.keyring.blind('', _SETTING, canonical)} {canonical}"
