"""`search` and `get_all`: Mem0's arguments and filters as a read, and its records as Mem0's items."""

from collections.abc import Mapping, Sequence
from typing import Any

from governed_memory import Conversation, InvalidInput, Record
from governed_memory.adapting import MAX_NESTING
from mem0_governed_memory.records import (
    FACT_SECTION,
    OWN_FIELDS,
    SECTION,
    Directory,
    Entry,
    Item,
    as_item,
    id_of,
    section_of,
)
from mem0_governed_memory.scopes import (
    OWN,
    Scope,
    checked_mapping,
    only_narrows,
    required_scope,
    safe_name,
    without_conditions,
)

_DEFAULT_TOP_K = 20
Filter = dict[str, Any]
_OPERATORS = ("eq", "ne", "in", "nin", "gt", "gte", "lt", "lte", "contains", "icontains")
_NOT_METADATA = ("created_at", "updated_at", "expiration_date")


def count_of(top_k: int | None, limit: int | None) -> int:
    if top_k is not None and limit is not None and top_k != limit:
        raise InvalidInput("limit and top_k disagree. Give one of them.")
    count = next(given for given in (top_k, limit, _DEFAULT_TOP_K) if given is not None)
    if isinstance(count, bool) or not isinstance(count, int) or count < 0:
        raise InvalidInput("top_k, or limit, must be an integer of at least 0.")
    return count


def selection_of(filters: object, ids: Mapping[str, Any]) -> tuple[Scope, dict[str, Any]]:
    """Return the scope that a read names, and the options that keep a search or a listing to it."""
    if unknown := sorted(map(safe_name, ids.keys() - Scope._fields)):
        raise InvalidInput(f"There is no argument {unknown[0]}.")
    given = checked_mapping(filters, "filters")
    scope = required_scope(ids, without_conditions(given))
    return scope, {"filter": read_filter(scope, given), "audience": None if scope.user_id else scope.audience}


def as_items(directory: Directory, chat: Conversation, records: Sequence[Record]) -> list[Item]:
    """Convert records, and file other adapters' in the directory, so that calls by their ids work."""
    principal = chat.principal
    owners: dict[object, Scope] = {
        OWN: Scope(principal.user),
        f"agent:{principal.agent}": Scope(agent_id=principal.agent),
    }
    items, foreign = [as_item(record) for record in records], {}
    for item, record in zip(items, records, strict=True):
        if not section_of(record):
            owner = owners.get(record.audience, Scope())
            item |= owner.ids
            foreign[id_of(record)] = Entry(owner, principal.purpose, foreign=True)
    directory.add(principal.tenant, foreign)
    return items


def read_filter(scope: Scope, filters: Mapping[str, Any]) -> Filter:
    """Translate Mem0's filters into the core's. They are joined to the scope, and can only narrow it."""
    in_scope: Filter = {SECTION: scope.ids}
    if scope.is_whole_space:
        foreign = {SECTION: {"$exists": False}, "$not": {FACT_SECTION: {"kind": "evidence"}}}
        in_scope = {"$or": [in_scope, foreign]}
    narrowing = _clauses(filters, depth=0)
    return {"$and": [in_scope, *narrowing]} if narrowing else in_scope


def _clauses(filters: object, depth: int, *, holds_scope: bool = True) -> list[Filter]:
    if not isinstance(filters, Mapping) or depth > MAX_NESTING:
        raise InvalidInput(f"A filter must be a dict, nested at most {MAX_NESTING} levels deep.")
    clauses = []
    for key, operand in filters.items():
        if key in ("AND", "OR", "NOT"):
            clauses.append(_logical(key, operand, depth))
        elif not (holds_scope and key in Scope._fields) or only_narrows(key, operand):
            clauses.append(_field(key, operand))
    return clauses


def _logical(operator: str, operands: object, depth: int) -> Filter:
    if not isinstance(operands, list | tuple) or not operands:
        raise InvalidInput(f"The filter operator {operator} takes a non-empty list of filters.")
    holds_scope = operator == "AND" and depth == 0
    parts = [{"$and": _clauses(each, depth + 1, holds_scope=holds_scope)} for each in operands]
    if operator == "AND":
        return {"$and": parts}
    return {"$or": parts} if operator == "OR" else {"$not": {"$or": parts}}


def _field(key: object, operand: object) -> Filter:
    if not isinstance(key, str) or key.startswith("$"):
        raise InvalidInput('A filter\'s keys are AND, OR, NOT and field names, which cannot start with "$".')
    if key in _NOT_METADATA:
        raise InvalidInput(f"A filter cannot test {key}. Keep the date in metadata, under another name.")
    test = {key: _condition(operand)}
    if key not in OWN_FIELDS:
        return test
    is_set = {SECTION: {key: {"$exists": True}}}
    return {"$or": [{"$and": [is_set, {SECTION: test}]}, {"$not": is_set, **test}]}


def _condition(operand: object) -> Filter:
    if operand == "*":
        return {"$exists": True}
    if not isinstance(operand, Mapping):
        return {"$in" if isinstance(operand, list | tuple) else "$eq": operand}
    if unknown := sorted(map(safe_name, operand.keys() - _OPERATORS)):
        raise InvalidInput(f"There is no filter operator {unknown[0]}. Use {', '.join(_OPERATORS)}.")
    return {f"${operator}": value for operator, value in operand.items()}
