"""Reading and changing one memory, whichever adapter wrote it.

Another adapter's record goes by the id of any of its versions. If it has no key, an update moves it to the
key that a Mem0 memory of that id would have. `home` is the address of a reconciled fact, and else None.
"""

from collections.abc import Callable, Mapping
from typing import Any

from governed_memory import Conflict, Conversation, Decision, Record, Rule, Status
from mem0_governed_memory.errors import UnknownMemory
from mem0_governed_memory.records import SECTION, hash_of, key_of, section_of

Address = dict[str, Any]
Redact = Callable[[list[str]], list[str]]

_ATTEMPTS = 10
_STORE_VALUE = "value"


def current(chat: Conversation, memory_id: str, home: Address | None) -> Record | None:
    if home:
        return chat.get(**home)
    found = next(filter(None, chat.get_many([{"key": key_of(memory_id)}, {"id": memory_id}])), None)
    if found is None and (address := later_address(chat, memory_id)):
        return chat.get(**address)
    return found


def later_address(chat: Conversation, memory_id: str, *, include_untrusted: bool = False) -> Address | None:
    """Where the successors of another adapter's record are."""
    earlier = chat.history(memory_id, include_untrusted=include_untrusted)
    return _address(earlier[-1], memory_id) if earlier else None


def versions(chat: Conversation, memory_id: str, home: Address | None) -> list[Record]:
    found: list[Record] = chat.history(**home) if home else chat.history(memory_id)
    if not found:
        found = chat.history(key=key_of(memory_id))
    elif found[-1].key is None:
        found = [*found, *chat.history(**_address(found[-1], memory_id))]
    return [version for version in found if version.status is not Status.HELD]


def update(
    chat: Conversation,
    memory_id: str,
    home: Address | None,
    text: str | None,
    metadata: Mapping[str, Any],
    options: Mapping[str, Any],
    redact: Redact,
) -> list[Decision]:
    """Merge into the current version. `options` are a write's."""
    attempts_left = _ATTEMPTS
    while True:
        attempts_left -= 1
        if (record := current(chat, memory_id, home)) is None:
            raise UnknownMemory
        try:
            written = chat.write_many(
                [_successor(record, memory_id, text, metadata, redact) | dict(options)]
            )[0]
        except Conflict:
            if attempts_left:
                continue
            raise
        decisions = [] if written.decision is None else [written.decision]
        if record.key is None and all(decisions):
            decisions.append(chat.delete(record.id, source=options.get("source")))
        return decisions


def delete(chat: Conversation, aside: Conversation, memory_id: str, home: Address | None) -> list[Decision]:
    """It does not read in `chat`, so it reaches expired and withheld memories, and taints nothing."""
    spaces = [space for space in chat.principal.audiences if space == "user" or space.startswith("agent:")]
    addresses: list[Address] = [{"key": key_of(memory_id), "audience": space} for space in spaces]
    decisions = _present(chat.delete_many([home] if home else [*addresses, {"id": memory_id}]))
    if not decisions and (address := later_address(aside, memory_id, include_untrusted=True)):
        decisions = _present(chat.delete_many([address]))
    if not decisions:
        raise UnknownMemory
    return decisions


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
