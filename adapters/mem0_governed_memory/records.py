"""How a Mem0 memory is stored, and how any record appears to Mem0's callers.

A memory is a record with no namespace, under the key "mem0:<its id>". Its metadata is the caller's, plus
Mem0's own fields in a dict under "mem0". A reconciled fact is stored where `remember` puts it.
"""

from collections.abc import Mapping, Sequence
from datetime import UTC, date, datetime, time
from hashlib import md5
from typing import Any

from governed_memory import Decision, InvalidInput, Record, Rule, Status
from mem0_governed_memory.fact_ids import fact_id
from mem0_governed_memory.scopes import Scope, checked_mapping

Item = dict[str, Any]

SECTION = "mem0"
FACT_SECTION = "remembered"
IDENTITY_FIELDS = (*Scope._fields, "actor_id")
OWN_FIELDS = (*IDENTITY_FIELDS, "role")

_KEY_PREFIX = "mem0:"
_FACT = "fact"


def key_of(memory_id: str) -> str:
    return _KEY_PREFIX + memory_id


def id_of(record: Record) -> str:
    if record.kind == _FACT and (salt := section_of(record).get("salt")):
        return fact_id(salt, record)
    key = record.key or ""
    return key.removeprefix(_KEY_PREFIX) if key.startswith(_KEY_PREFIX) else record.id


def section_of(record: Record) -> dict[str, Any]:
    """Empty for a record that another adapter wrote."""
    section = record.metadata.get(SECTION)
    return section if isinstance(section, dict) else {}


def is_mem0s(record: Record) -> bool:
    """Whether `add` or `import_mem0` stored it."""
    return bool(section_of(record)) and id_of(record) != record.id


def hash_of(text: str) -> str:
    return md5(text.encode(errors="replace"), usedforsecurity=False).hexdigest()


def callers_metadata(metadata: object) -> dict[str, Any]:
    """As in Mem0, metadata cannot set an identity."""
    given = checked_mapping(metadata, "metadata")
    if SECTION in given:
        raise InvalidInput(f'The metadata key "{SECTION}" is reserved. Use another.')
    return {key: value for key, value in given.items() if key not in IDENTITY_FIELDS}


def end_of(day: object) -> datetime | None:
    """A memory lasts through its expiration date, in UTC."""
    if day is None:
        return None
    try:
        return datetime.combine(day if isinstance(day, date) else date.fromisoformat(str(day)), time.max, UTC)
    except ValueError:
        raise InvalidInput("expiration_date must be a date, or a string in the form YYYY-MM-DD.") from None


def as_item(record: Record) -> Item:
    section = section_of(record)
    metadata = {key: value for key, value in record.metadata.items() if not (section and key == SECTION)}
    if record.kind in (_FACT, "inferred"):
        metadata.pop(FACT_SECTION, None)
    item = {
        "id": id_of(record),
        "memory": record.text,
        "hash": hash_of(record.text),
        "metadata": metadata or None,
        "created_at": record.created_at.isoformat(),
        "updated_at": record.updated_at.isoformat(),
        **{name: section[name] for name in OWN_FIELDS if name in section},
    }
    if record.expires:
        item["expiration_date"] = record.expires.astimezone(UTC).date().isoformat()
    return item


def as_history(memory_id: str, versions: Sequence[Record]) -> list[Item]:
    rows: list[Item] = []

    def append(event: str, record: Record, text: str | None, when: datetime, row_id: str) -> None:
        rows.append(
            {
                "id": row_id,
                "memory_id": memory_id,
                "old_memory": rows[-1]["new_memory"] if rows else None,
                "new_memory": text,
                "event": event,
                "created_at": versions[0].created_at.isoformat(),
                "updated_at": when.isoformat(),
                "is_deleted": text is None,
                "actor_id": section_of(record).get("actor_id"),
                "role": section_of(record).get("role"),
            }
        )

    for version in versions:
        event = "UPDATE" if rows and not rows[-1]["is_deleted"] else "ADD"
        append(event, version, version.text, version.updated_at, version.id)
        if version.status is Status.RETRACTED and (version is versions[-1] or version.kind == _FACT):
            append("DELETE", version, None, version.retired_at or version.updated_at, f"{version.id}-deleted")
    return rows


def objection_to(record: Record) -> Decision | None:
    """Return the decision that holds a record just written, or that will withhold it from later reads."""
    for decision in (record.decision, record.recall):
        # A past expiration_date is the caller's own choice, and Mem0 reports none.
        if decision is not None and not decision.allowed and set(decision.causes) != {Rule.RECORD_EXPIRED}:
            return decision
    return None


def as_note(memory_id: str | None, decision: Decision) -> Item:
    return {
        "id": memory_id,
        "verdict": decision.verdict.value,
        "rule": decision.rule.value,
        "reason": decision.reason,
        "remedy": decision.remedy,
        "review_id": decision.review_id,
    }


def with_notes(result: Mapping[str, Any], notes: list[Item]) -> Item:
    """With nothing to report, a result has exactly Mem0's keys."""
    return {**result, "governance": notes} if notes else dict(result)


def confirmation(success: str, notes: list[Item]) -> Item:
    return with_notes({"message": "Held for review." if notes else success}, notes)
