"""`remember`, with its changes told as Mem0's events."""

import json
from collections.abc import Mapping
from hashlib import sha256
from typing import Any

from governed_memory import Conversation
from governed_memory.facts import Outcome, remember
from mem0_governed_memory.directory import Entry
from mem0_governed_memory.fact_ids import FactDirectory, fact_id
from mem0_governed_memory.records import SECTION, Item, as_note, objection_to
from mem0_governed_memory.scopes import Scope

_EVENTS = {Outcome.ADDED: "ADD", Outcome.SUPERSEDED: "UPDATE", Outcome.RETRACTED: "DELETE"}


def reconcile(
    directory: FactDirectory, chat: Conversation, entry: Entry, text: str, options: Mapping[str, Any]
) -> tuple[list[Item], list[Item]]:
    """The events, and the notes on what is held, refused or stored as untrusted. `options` are remember's."""
    scope, salt = entry.scope, directory.salt(chat.principal.tenant, entry.scope)
    placing: dict[str, Any] = {
        "audience": scope.audience,
        "namespace": _namespace(scope),
        "metadata": {**options["metadata"], SECTION: {**scope.ids, "salt": salt}},
        "identifiers": [SECTION],
    }
    events, notes, touched = [], [], {}
    for change in remember(chat, text, **{**options, **placing}):
        record = change.record or change.previous
        memory_id = None if record is None else fact_id(salt, record)
        if record and memory_id and change.outcome in (*_EVENTS, Outcome.HELD):
            touched[memory_id] = record
        if record and change.outcome in _EVENTS:
            events.append({"id": memory_id, "memory": record.text, "event": _EVENTS[change.outcome]})
        if change.outcome is Outcome.SUPERSEDED:
            events[-1]["previous_memory"] = change.previous.text if change.previous else None
        if change.decision is not None and not change.decision.allowed:
            notes.append({**as_note(memory_id, change.decision), "reason": change.reason})
        elif change.decision and change.record and (objection := objection_to(change.record)) is not None:
            notes.append(as_note(memory_id, objection))
    directory.add_facts(chat.principal, entry, touched)
    return events, notes


def _namespace(scope: Scope) -> str:
    if scope.is_whole_space:
        return "facts"
    return "facts:" + sha256(json.dumps(scope).encode()).hexdigest()[:20]
