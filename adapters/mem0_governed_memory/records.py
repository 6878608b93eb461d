"""How a Mem0 memory is stored and found by its id, and how a record appears to Mem0's callers.

A memory is a record with no namespace, under the key "mem0:<its id>". Its metadata is the caller's, plus
Mem0's own fields in a dict under "mem0". A reconciled fact is stored where `remember` puts it.
"""

import json
import uuid
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from datetime import UTC, date, datetime, time
from hashlib import md5, sha256
from typing import Any

from governed_memory import Decision, GovernedMemory, InvalidInput, Principal, Record, Rule, Status
from governed_memory.importing import read_time
from governed_memory.types import State
from mem0_governed_memory.scopes import OWN, Scope, checked_mapping

Item = dict[str, Any]
SECTION = "mem0"
FACT_SECTION = "remembered"
IDENTITY_FIELDS = (*Scope._fields, "actor_id")
OWN_FIELDS = (*IDENTITY_FIELDS, "role")
_KEY_PREFIX = "mem0:"
_FACT = "fact"
_SERVICE = "mem0 directory"
_ALL = ("id",)
_ADDRESSES = ("address",)
_CLAIMS = ("claim",)
_SECRET = "secret"
_AWAITS_EMBEDDER = "awaits embedder"


def new_id() -> str:
    return str(uuid.uuid4())


def key_of(memory_id: str) -> str:
    return _KEY_PREFIX + memory_id


def id_of(record: Record) -> str:
    if record.kind == _FACT and (salt := section_of(record).get("salt")):
        return fact_id(salt, record)
    key = record.key or ""
    return key.removeprefix(_KEY_PREFIX) if key.startswith(_KEY_PREFIX) else record.id


def section_of(record: Record) -> dict[str, Any]:
    """Return Mem0's own fields of a record. Another adapter's record has none."""
    section = record.metadata.get(SECTION)
    return section if isinstance(section, dict) else {}


def is_mem0s(record: Record) -> bool:
    """Whether `add` or `import_mem0` stored it."""
    return bool(section_of(record)) and id_of(record) != record.id


def hash_of(text: str) -> str:
    return md5(text.encode(errors="replace"), usedforsecurity=False).hexdigest()


def callers_metadata(metadata: object) -> dict[str, Any]:
    """Check the caller's metadata and, as Mem0 does, drop the fields that name an identity."""
    given = checked_mapping(metadata, "metadata")
    if SECTION in given:
        raise InvalidInput(f'The metadata key "{SECTION}" is reserved. Use another.')
    return {key: value for key, value in given.items() if key not in IDENTITY_FIELDS}


def time_of_creation(given: object) -> datetime | None:
    """Read the metadata's `created_at`. It keeps its zone, which says what day it was for the user."""
    with suppress(ValueError):
        if (moment := datetime.fromisoformat(str(given))).tzinfo:
            return moment
    return read_time(given, "created_at")


def end_of(day: object) -> datetime | None:
    """Return the last moment of an expiration date, in UTC."""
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


def decision_to_report(record: Record) -> Decision | None:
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
    """Add the key "governance" to a result, if there are notes."""
    return {**result, "governance": notes} if notes else dict(result)


def confirmation(success: str, notes: list[Item]) -> Item:
    return with_notes({"message": "Held for review." if notes else success}, notes)


@dataclass(frozen=True)
class Entry:
    """Whose a memory is. It serves `purpose`, and is `foreign` if another adapter wrote it."""

    scope: Scope
    purpose: str | None = None
    foreign: bool = False

    @property
    def namespaces(self) -> list[tuple[str, ...]]:
        return [_ALL, *self.scope.ids.items()]


class Directory:
    """An index from memory ids to their scopes, for calls by id and for destroying what no read shows.

    It is the encrypted state of one service conversation in each tenant. An entry is filed under its id in
    the namespace ("id",), and in ("user_id", value) and the like for each id of its scope. Erasing a user
    destroys their entries.
    """

    def __init__(self, memory: GovernedMemory) -> None:
        self._memory = memory
        self._states: dict[str, State] = {}

    def add(self, tenant: str, entries: Mapping[str, Entry]) -> None:
        filed: dict[str | None, dict[tuple[str, ...], dict[str, bytes]]] = defaultdict(dict)
        for memory_id, entry in entries.items():
            fields = {"scope": entry.scope.ids, "purpose": entry.purpose, "foreign": entry.foreign}
            for namespace in entry.namespaces:
                filed[entry.scope.user_id].setdefault(namespace, {})[memory_id] = json.dumps(fields).encode()
        if filed:
            with self._state(tenant).transaction() as state:
                for user, items in filed.items():
                    state.put_across(items, overwrite=False, subject=user)

    def find(self, tenant: str, memory_id: str) -> Entry | None:
        stored = self._state(tenant).get(memory_id, namespace=_ALL)
        return None if stored is None else _entry(stored)

    def within(self, tenant: str, scope: Scope) -> dict[str, Entry]:
        """Return the entries that have every id of `scope`."""
        wanted = scope.ids.items()
        stored = self._state(tenant).items(namespace=next(iter(wanted), _ALL))
        entries = {memory_id: _entry(value) for memory_id, value in stored.items()}
        return {memory_id: entry for memory_id, entry in entries.items() if wanted <= entry.scope.ids.items()}

    def remove(self, tenant: str, entries: Mapping[str, Entry]) -> None:
        filed: dict[tuple[str, ...], list[str]] = defaultdict(list)
        for memory_id, entry in entries.items():
            for namespace in entry.namespaces:
                filed[namespace].append(memory_id)
        if filed:
            with self._state(tenant).transaction() as state:
                for namespace, memory_ids in filed.items():
                    state.delete(*memory_ids, namespace=namespace)
                state.delete(*filter(_may_be_fact_id, entries), namespace=_ADDRESSES)

    @contextmanager
    def claim(
        self, tenant: str, entry: Entry, writer: str, hashes: Collection[str]
    ) -> Iterator[dict[str, str]]:
        """Give an id to each hash of a new memory. Calls that overlap, in any process, get the same one."""
        if not hashes:
            yield {}
            return
        keys = {each: sha256(json.dumps([entry.scope, writer, each]).encode()).hexdigest() for each in hashes}
        offered = {key: new_id().encode() for key in keys.values()}
        with self._state(tenant).transaction() as state:
            state.put_across({_CLAIMS: offered}, overwrite=False, subject=entry.scope.user_id)
            ids = state.get_many(offered, namespace=_CLAIMS)
        try:
            yield {each: ids[key].decode() for each, key in keys.items()}
        finally:
            self._state(tenant).delete(*offered, namespace=_CLAIMS)

    def salt(self, tenant: str, scope: Scope) -> str:
        """Return the secret that keeps a scope's fact ids from being guessed. An id can grant a read."""
        with self._state(tenant).transaction() as state:
            state.put_many({_SECRET: uuid.uuid4().bytes}, overwrite=False)
            secret = uuid.UUID(bytes=state.get(_SECRET))
        return str(uuid.uuid5(secret, json.dumps(scope)))

    def add_facts(self, principal: Principal, entry: Entry, records: Mapping[str, Record]) -> None:
        if not records:
            return
        places = {
            memory_id: json.dumps([principal.user, record.audience, record.namespace, record.key]).encode()
            for memory_id, record in records.items()
        }
        owner = principal.user if entry.scope.audience == OWN else None
        with self._state(principal.tenant).transaction() as state:
            state.put_across({_ADDRESSES: places}, subject=owner)
        self.add(principal.tenant, dict.fromkeys(records, entry))

    def address(self, principal: Principal, memory_id: str) -> dict[str, Any] | None:
        """Return where a reconciled fact is stored, or None unless that is in the principal's spaces."""
        if not _may_be_fact_id(memory_id):
            return None
        if (stored := self._state(principal.tenant).get(memory_id, namespace=_ADDRESSES)) is None:
            return None
        user, audience, namespace, key = json.loads(stored)
        reaches = user == principal.user if audience == OWN else audience in principal.audiences
        return {"audience": audience, "namespace": namespace, "key": key} if reaches else None

    def awaits_embedder(self, tenant: str) -> bool:
        """Whether an import started this memory with the default embedder only for want of another."""
        return bool(self._state(tenant).get(_AWAITS_EMBEDDER))

    def set_awaits_embedder(self, tenant: str, *, awaits: bool) -> None:
        self._state(tenant).put(_AWAITS_EMBEDDER, b"1" if awaits else b"")

    def _state(self, tenant: str) -> State:
        if tenant not in self._states:
            service = Principal(_SERVICE, tenant=tenant)
            state = self._memory.conversation(service, id=_SERVICE).state
            # Even while it is empty: once swept, it would be closed to this object for good.
            with state.transaction() as opened:
                opened.keep()
            self._states[tenant] = state
        return self._states[tenant]


def _entry(stored: bytes) -> Entry:
    fields = json.loads(stored)
    return Entry(Scope(**fields["scope"]), fields["purpose"], fields["foreign"])


def fact_id(salt: str, record: Record) -> str:
    """Derive a reconciled fact's id from its namespace and key, so that all its versions share one."""
    return str(uuid.uuid5(uuid.UUID(salt), json.dumps([record.namespace, record.key])))


def _may_be_fact_id(memory_id: str) -> bool:
    """Tell a fact's id, a UUID of version 5, from other ids, which need no look-up."""
    return memory_id[13:15] == "-5"
