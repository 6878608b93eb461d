"""The calls by memory id (`get`, `history`, `update`, `delete`), and `delete_all` and `reset`.

Another adapter's record goes by the id of any of its versions. If it has no key, an update moves it to the
key that a Mem0 memory of that id would have.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

from governed_memory import Conflict, Conversation, Decision, Denied, InvalidInput, Record, Rule, Status
from mem0_governed_memory.records import (
    SECTION,
    Directory,
    Entry,
    Item,
    as_note,
    hash_of,
    id_of,
    is_mem0s,
    key_of,
    section_of,
)
from mem0_governed_memory.scopes import OWN, Callers, Scope, UnknownMemory

Address = dict[str, Any]
Redact = Callable[[list[str]], list[str]]
_ATTEMPTS = 10
# With no known caller the application itself clears an agent's space, whoever added to it.
_APPLICATION = ("publisher",)
_STORE_VALUE = "value"


@dataclass(frozen=True)
class MemoryById:
    """One memory and the conversation that acts on it. `home` is set for a reconciled fact: its address."""

    callers: Callers
    chat: Conversation
    id: str
    home: Address | None

    def current(self) -> Record | None:
        if self.home:
            return self.chat.get(**self.home)
        found = next(filter(None, self.chat.get_many([{"key": key_of(self.id)}, {"id": self.id}])), None)
        if found is None and (address := later_address(self.chat, self.id)):
            return self.chat.get(**address)
        return found

    def versions(self) -> list[Record]:
        found: list[Record] = self.chat.history(**self.home) if self.home else self.chat.history(self.id)
        if not found:
            found = self.chat.history(key=key_of(self.id))
        elif found[-1].key is None:
            later = self.chat.history(**_address(found[-1], self.id))
            # The copy that `_give_key` made is no change.
            is_copied = bool(later) and later[0].version == 1 and found[-1].id in later[0].parents
            found = [*found[: -1 if is_copied else None], *later]
        return [version for version in found if version.status is not Status.HELD]

    def update(
        self, text: str | None, metadata: Mapping[str, Any], options: Mapping[str, Any]
    ) -> list[Decision]:
        """Write a new version with the metadata merged in, and retry if another writer came first."""
        redact = partial(self.callers.memory.redact, self.chat.principal)
        attempts_left = _ATTEMPTS
        while True:
            attempts_left -= 1
            if (record := self.current()) is None:
                raise UnknownMemory
            try:
                if record.key is None and record.audience == OWN and record.status is Status.ACTIVE:
                    record = self._give_key(record, redact)
                write = {**_successor(record, self.id, text, metadata, redact), **options}
                return self._write(write) if record.key else self._delete_and_write(record, write)
            except Conflict:
                if not attempts_left:
                    raise

    def _give_key(self, record: Record, redact: Redact) -> Record:
        """Move a record under a key with its text and label unchanged, so that an update can replace it.

        Nothing of the caller's goes into the copy, so it is made outside their conversation.
        """
        side = self.callers.side_conversation(self.chat)
        same = {**_successor(record, self.id, None, {}, redact), "source": record.source, "if_version": 0}
        copy = side.write(
            **{**same, "parents": [*record.parents, record.id], "created_at": record.created_at}
        )
        if not (deleted := side.delete(record.id, source="system")).allowed:
            side.purge(copy.id, source="system")
            raise Denied(deleted)
        return copy

    def _write(self, write: dict[str, Any]) -> list[Decision]:
        decision = self.chat.write(**write).decision
        return [] if decision is None else [decision]

    def _delete_and_write(self, record: Record, write: dict[str, Any]) -> list[Decision]:
        """Replace a shared record that has no key. If either step is held for review, both are."""
        source = write["source"] or self.callers.removal_source()
        is_held = self.chat.preview_write(**write).status is Status.HELD
        deleted = self.chat.delete(record.id, source=source, hold=is_held)
        return [*self._write({**write, "hold": not (is_held or deleted.allowed)}), deleted]

    def delete(self) -> list[Decision]:
        """Retract the memory without reading it, so that an expired or withheld one goes too."""
        chat, aside = self.chat, self.callers.side_conversation(self.chat)
        spaces = [space for space in chat.principal.audiences if space == OWN or space.startswith("agent:")]
        addresses: list[Address] = [{"key": key_of(self.id), "audience": space} for space in spaces]
        delete = partial(chat.delete_many, source=self.callers.removal_source())
        decisions = _present(delete([self.home] if self.home else [*addresses, {"id": self.id}]))
        if not decisions and (address := later_address(aside, self.id, include_untrusted=True)):
            decisions = _present(delete([address]))
        if not decisions:
            raise UnknownMemory
        return decisions


def locate(callers: Callers, directory: Directory, memory_id: object) -> MemoryById | None:
    """Find a memory by id, for the known caller or else as its owner. Return None if there is neither."""
    if not isinstance(memory_id, str) or not memory_id.strip():
        raise InvalidInput("memory_id must be a non-empty string.")
    known = callers.known()
    entry = directory.find(known.tenant if known else callers.tenant, memory_id)
    if not (known or entry):
        return None
    scope = entry.scope if entry else Scope()
    if known:
        scope = Scope(agent_id=None if scope.user_id else scope.agent_id)
    elif scope.user_id or scope.agent_id:
        scope = scope._replace(run_id=None)
    chat = callers.conversation(scope)
    return MemoryById(callers, chat, memory_id, directory.address(chat.principal, memory_id))


def later_address(chat: Conversation, memory_id: str, *, include_untrusted: bool = False) -> Address | None:
    """Return the address at which updates of another adapter's record are stored."""
    earlier = chat.history(memory_id, include_untrusted=include_untrusted)
    return _address(earlier[-1], memory_id) if earlier else None


def _present(decisions: list[Decision]) -> list[Decision]:
    return [decision for decision in decisions if decision.rule is not Rule.RECORD_ABSENT]


def _address(record: Record, memory_id: str) -> Address:
    return {
        "key": record.key or key_of(memory_id),
        "namespace": record.namespace,
        "audience": record.audience,
    }


def _successor(
    record: Record, memory_id: str, text: str | None, metadata: Mapping[str, Any], redact: Redact
) -> dict[str, Any]:
    """Build the write of a record's next version."""
    text = record.text if text is None else text
    merged = {**record.metadata, **metadata}
    if "hash" in (section := section_of(record)):
        merged[SECTION] = {**section, "hash": hash_of(redact([text])[0])}
    kind = record.kind
    if kind == _STORE_VALUE and text != record.text:
        # A LangGraph store reads such a record from its metadata, whose body opens the text.
        bodies = [key for key, value in record.metadata.items() if _opens(record.text, value)]
        merged |= dict.fromkeys(bodies[:1], text)
        kind = kind if bodies else None
    kept = ("ref", "at", "subjects", "confidence", "expires")
    return {
        **_address(record, memory_id),
        **{name: getattr(record, name) for name in kept},
        "text": text,
        "kind": kind,
        "metadata": merged,
        "identifiers": [SECTION] if section else None,
        "purposes": sorted(record.label.purposes),
        "parents": record.parents or None,
        "if_version": record.version if record.key else None,
    }


def _opens(text: str, value: object) -> bool:
    return isinstance(value, str) and f"{text}\n".startswith(f"{value}\n")


def destroy(callers: Callers, directory: Directory, scope: Scope) -> tuple[list[Item], int]:
    """Purge what Mem0 stored in `scope`, or in the tenant if that is empty.

    Returns notes on what is held for review, and how many records of other adapters remain there.
    """
    chat, is_known = callers.conversation(scope), callers.known() is not None
    tenant, source = chat.principal.tenant, callers.removal_source()
    entries = {
        memory_id: entry
        for memory_id, entry in directory.within(tenant, scope).items()
        if not is_known or _reaches(chat, entry)
    }
    spaces = {entry.scope.space for entry in entries.values()} if not any(scope) else set()
    entries = {memory_id: entry for memory_id, entry in entries.items() if not entry.foreign}
    held: dict[str, Decision] = {}
    for memory_id, entry in entries.items():
        owner = chat if is_known else _owner(callers, scope, entry)
        address = directory.address(owner.principal, memory_id)
        decision = owner.purge(
            **address or {"key": key_of(memory_id), "audience": entry.scope.audience}, source=source
        )
        if not decision.allowed:
            held[memory_id] = decision
    remaining = 0
    for space in [scope] if scope.is_whole_space else filter(any, spaces):
        owner = chat if is_known else callers.conversation(space, roles=_APPLICATION)
        left = callers.side_conversation(owner).list(audience=space.audience, include_untrusted=True)
        remaining += sum(left.withheld.values())
        for record in left:
            if not is_mem0s(record):
                remaining += 1
            # A fact is filed after it is stored, so a crash can leave one with no entry.
            elif (
                id_of(record) not in held and not (decision := owner.purge(record.id, source=source)).allowed
            ):
                held[id_of(record)] = decision
    directory.remove(tenant, {id: entry for id, entry in entries.items() if id not in held})
    return [as_note(memory_id, decision) for memory_id, decision in held.items()], remaining


def _reaches(chat: Conversation, entry: Entry) -> bool:
    if entry.scope.audience == OWN:
        return entry.scope.user_id == chat.principal.user
    return entry.scope.audience in chat.principal.audiences


def _owner(callers: Callers, asked: Scope, entry: Entry) -> Conversation:
    """Return a conversation of the memory's owner, in the run that the call names, if any."""
    scope = entry.scope
    if scope.user_id or scope.agent_id:
        scope = scope._replace(run_id=asked.run_id)
    return callers.conversation(scope, purpose=entry.purpose, roles=_APPLICATION)
