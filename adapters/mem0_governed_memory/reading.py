"""`search` and `get_all`: from Mem0's arguments to a read, and from its records to Mem0's items."""

from collections.abc import Mapping, Sequence
from typing import Any

from governed_memory import Conversation, InvalidInput, Record
from mem0_governed_memory.directory import Directory, Entry
from mem0_governed_memory.errors import named
from mem0_governed_memory.filters import read_filter
from mem0_governed_memory.records import Item, as_item, id_of, section_of
from mem0_governed_memory.scopes import OWN, Scope, checked_mapping, required_scope, without_conditions

_DEFAULT_TOP_K = 20


def count_of(top_k: int | None, limit: int | None) -> int:
    if top_k is not None and limit is not None and top_k != limit:
        raise InvalidInput("limit and top_k disagree. Give one of them.")
    count = next(given for given in (top_k, limit, _DEFAULT_TOP_K) if given is not None)
    if isinstance(count, bool) or not isinstance(count, int) or count < 0:
        raise InvalidInput("top_k, or limit, must be an integer of at least 0.")
    return count


def selection_of(filters: object, ids: Mapping[str, Any]) -> tuple[Scope, dict[str, Any]]:
    """The scope that a read names, and the options that keep a search or a listing to it."""
    if unknown := sorted(map(named, ids.keys() - Scope._fields)):
        raise InvalidInput(f"There is no argument {unknown[0]}.")
    given = checked_mapping(filters, "filters")
    scope = required_scope(ids, without_conditions(given))
    return scope, {"filter": read_filter(scope, given), "audience": None if scope.user_id else scope.audience}


def handed_out(directory: Directory, chat: Conversation, records: Sequence[Record]) -> list[Item]:
    """Other adapters' records are filed as they are handed out, so that their ids work later."""
    principal = chat.principal
    owners = {OWN: Scope(principal.user), f"agent:{principal.agent}": Scope(agent_id=principal.agent)}
    items, foreign = [as_item(record) for record in records], {}
    for item, record in zip(items, records, strict=True):
        if not section_of(record):
            owner = owners.get(record.audience, Scope())
            item |= owner.ids
            foreign[id_of(record)] = Entry(owner, principal.purpose, foreign=True)
    directory.add(principal.tenant, foreign)
    return items
