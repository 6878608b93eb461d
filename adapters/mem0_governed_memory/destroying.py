"""`delete_all` and `reset`, which destroy history too, and memories that are deleted or expired."""

from collections.abc import Mapping

from governed_memory import Conversation, Decision
from mem0_governed_memory.by_id import later_address
from mem0_governed_memory.callers import Callers
from mem0_governed_memory.directory import Entry
from mem0_governed_memory.fact_ids import FactDirectory
from mem0_governed_memory.records import Item, as_note, id_of, key_of
from mem0_governed_memory.scopes import OWN, Scope


def destroy(callers: Callers, directory: FactDirectory, scope: Scope) -> list[Item]:
    """Purge the memories of `scope`, or of the tenant if it is empty. Returns notes on what is held."""
    chat, is_known = callers.conversation(scope), callers.known() is not None
    tenant = chat.principal.tenant
    entries = {
        memory_id: entry
        for memory_id, entry in directory.within(tenant, scope).items()
        if (scope.is_whole_space or not entry.foreign) and (not is_known or _reaches(chat, entry))
    }
    held: dict[str, Decision] = {}
    for memory_id, entry in entries.items():
        owner = chat if is_known else _owner(callers, scope, entry)
        if home := directory.address(owner.principal, memory_id):
            held |= _held(memory_id, [owner.purge(**home)])
        else:
            held |= _held(memory_id, _purge(owner, callers.aside(owner), memory_id, entry))
    if scope.is_whole_space:
        for record in callers.aside(chat).list(audience=scope.audience, include_untrusted=True):
            if id_of(record) not in held:
                held |= _held(id_of(record), [chat.purge(record.id)])
    directory.remove(tenant, {id: entry for id, entry in entries.items() if id not in held})
    return [as_note(memory_id, decision) for memory_id, decision in held.items()]


def _reaches(chat: Conversation, entry: Entry) -> bool:
    if entry.scope.audience == OWN:
        return entry.scope.user_id == chat.principal.user
    return entry.scope.audience in chat.principal.audiences


def _owner(callers: Callers, asked: Scope, entry: Entry) -> Conversation:
    """Only the run that the call itself names lends it a label."""
    scope = entry.scope
    if scope.user_id or scope.agent_id:
        scope = scope._replace(run_id=asked.run_id)
    return callers.conversation(scope, purpose=entry.purpose)


def _purge(chat: Conversation, aside: Conversation, memory_id: str, entry: Entry) -> list[Decision]:
    if not entry.foreign:
        return [chat.purge(key=key_of(memory_id), audience=entry.scope.audience)]
    later = later_address(aside, memory_id, include_untrusted=True)
    return [chat.purge(memory_id), *([chat.purge(**later)] if later else [])]


def _held(memory_id: str, decisions: list[Decision]) -> Mapping[str, Decision]:
    return next(({memory_id: decision} for decision in decisions if not decision.allowed), {})
