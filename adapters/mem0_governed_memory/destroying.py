"""`delete_all` and `reset`, which destroy history too, and memories that are deleted or expired."""

from governed_memory import Conversation, Decision
from mem0_governed_memory.callers import Callers
from mem0_governed_memory.directory import Entry
from mem0_governed_memory.fact_ids import FactDirectory
from mem0_governed_memory.records import Item, as_note, id_of, is_mem0s, key_of
from mem0_governed_memory.scopes import OWN, Scope


def destroy(callers: Callers, directory: FactDirectory, scope: Scope) -> tuple[list[Item], int]:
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
        owner = chat if is_known else callers.conversation(space)
        left = callers.aside(owner).list(audience=space.audience, include_untrusted=True)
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
    """Only the run that the call itself names lends it a label."""
    scope = entry.scope
    if scope.user_id or scope.agent_id:
        scope = scope._replace(run_id=asked.run_id)
    return callers.conversation(scope, purpose=entry.purpose)
