"""The metadata filter language. Every adapter translates its framework's filters into this one.

    {"topic": "billing"}                       equality; several keys or operators mean AND
    {"size": {"$gte": 2, "$lt": 9}}            $eq $ne $gt $gte $lt $lte $in $nin $exists
    {"tags": {"$contains": "vip"}}             substring or list member; also $not_contains, $icontains
    {"$or": [{"a": 1}, {"$not": {"b": 2}}]}    $and, $or and $not, at the top or under a field
    {"d": {"e": 1}}, {"d.e": 1}                nested fields; a literal key "d.e" wins over the path

Values of different JSON types are never equal and never ordered: True is not 1. An absent field equals None,
and only `$exists` tells them apart. `$ne`, `$nin` and `$not_contains` are exact negations.

Two ISO 8601 times compare as times, whatever their zones. One with no zone is in UTC, and a date alone is
its midnight. Other strings compare as text.
"""

import math
import operator
import re
from collections import Counter
from collections.abc import Callable, Hashable, Mapping
from datetime import UTC, datetime
from functools import partial
from typing import Any

from governed_memory.errors import InvalidInput
from governed_memory.limits import MAX_FILTER_KEYS, MAX_FILTER_VALUES, MAX_NESTING

_Test = Callable[[Any], bool]

_ABSENT = object()
_LISTS = (list, tuple)
# A test runs for every record, and a dict is recognised much sooner by its own class.
_MAPPINGS = (dict, Mapping)
_COLLECTIONS = (list, tuple, set, frozenset)
# Any other key that starts with "$" may be a user's words, and is not quoted in errors.
_OPERATOR_SHAPE = re.compile(r"\$[A-Za-z_]{1,20}")
# Stricter than `fromisoformat`, which would take the order number 20240301 for a date.
_TIME_SHAPE = re.compile(
    r"\d{4}-\d\d-\d\d(?:[T ]\d\d:\d\d(?::\d\d(?:[.,]\d{1,6}(?P<finer>\d*))?)?(?:Z|[+-]\d\d(?::?\d\d)?)?)?"
)


def compile_filter(spec: Mapping[str, Any]) -> Callable[[Mapping[str, Any]], bool]:
    """Return a test of a record's metadata. The test never raises, and ignores later changes to `spec`.

    Raises:
        InvalidInput: an operator is unknown, an operand has the wrong type, or `spec` is too large.
    """
    if not isinstance(spec, Mapping):
        raise InvalidInput(f"A filter must be a mapping, not {type(spec).__name__}.")
    _require_json(spec, 1, Counter())
    return _clauses(spec, under_field=False)


def _require_json(value: object, depth: int, met: Counter[str]) -> None:
    if isinstance(value, (Mapping, *_COLLECTIONS)):
        if depth > MAX_NESTING:
            raise InvalidInput(f"A filter may nest at most {MAX_NESTING} levels deep.")
        met["keys" if isinstance(value, Mapping) else "values"] += len(value) or 1
        if met["keys"] > MAX_FILTER_KEYS or met["values"] > MAX_FILTER_VALUES:
            raise InvalidInput(
                f"A filter may have at most {MAX_FILTER_KEYS:,} keys, and {MAX_FILTER_VALUES:,} values in "
                "its lists. For many values of one field, use $in."
            )
        if isinstance(value, Mapping) and not all(isinstance(key, str) for key in value):
            raise InvalidInput("A filter's keys must be strings.")
        for item in value.values() if isinstance(value, Mapping) else value:
            _require_json(item, depth + 1, met)
    elif isinstance(value, float) and math.isnan(value):
        raise InvalidInput("A filter cannot compare with NaN.")
    elif not isinstance(value, str | int | float | None):
        raise InvalidInput(
            f"A filter's values must be JSON, not {type(value).__name__}. Give a date as an ISO 8601 string."
        )


def _clauses(spec: Mapping[str, Any], *, under_field: bool) -> _Test:
    tests = [_clause(key, operand, under_field=under_field) for key, operand in spec.items()]
    return _joined(tests, settled_by=False)


def _clause(key: str, operand: Any, *, under_field: bool) -> _Test:
    if not key.startswith("$"):
        return _field(key, operand)
    if key == "$not":
        if not isinstance(operand, Mapping):
            raise _wrong_operand(key, "a filter", operand)
        return _negated(_clauses(operand, under_field=under_field))
    if key in ("$and", "$or"):
        if not isinstance(operand, _LISTS) or not all(isinstance(item, Mapping) for item in operand):
            raise InvalidInput(f"The filter operator {key} takes a list of filters, each a mapping.")
        tests = [_clauses(item, under_field=under_field) for item in operand]
        return _joined(tests, settled_by=key == "$or")
    if key not in _COMPARISONS:
        named = f" {key}" if _OPERATOR_SHAPE.fullmatch(key) else ""
        raise InvalidInput(
            f"Unknown filter operator{named}. Use {', '.join(_COMPARISONS)}, $and, $or or $not."
        )
    if not under_field:
        raise InvalidInput(f'The filter operator {key} goes under a field: {{"field": {{"{key}": ...}}}}.')
    return _COMPARISONS[key](key, operand)


def _field(key: str, condition: Any) -> _Test:
    if isinstance(condition, Mapping) and condition:
        test = _clauses(condition, under_field=True)
    else:
        test = _equals("$eq", condition)
    path = key.split(".")

    def matches(value: Any) -> bool:
        if isinstance(value, _MAPPINGS) and key in value:
            return test(value[key])
        for step in path:
            value = value.get(step, _ABSENT) if isinstance(value, _MAPPINGS) else _ABSENT
        return test(value)

    return matches


def _joined(tests: list[_Test], *, settled_by: bool) -> _Test:
    """An OR is settled by the first test that is true, and an AND by the first that is false."""

    def matches(value: Any) -> bool:
        for test in tests:
            if test(value) == settled_by:
                return settled_by
        return not settled_by

    return tests[0] if len(tests) == 1 else matches


def _negated(test: _Test) -> _Test:
    return lambda value: not test(value)


def _identity(value: Any) -> Hashable:
    """A hashable stand-in, equal for two values exactly when they are equal as JSON."""
    if value is None or value is _ABSENT:
        return None
    if isinstance(value, bool):
        return (bool, value)
    if isinstance(value, str):
        return _instant(value) or value
    if isinstance(value, (int, float)):
        return value
    if isinstance(value, _LISTS):
        return (list, tuple(map(_identity, value)))
    if isinstance(value, Mapping):
        return (dict, frozenset((key, _identity(item)) for key, item in value.items()))
    return object()


def _instant(text: str) -> tuple[datetime, str] | None:
    """The time that a string names, with the digits that are finer than a microsecond."""
    if not (shape := _TIME_SHAPE.fullmatch(text)):
        return None
    try:
        moment = datetime.fromisoformat(text)
    except ValueError:
        return None
    return moment if moment.tzinfo else moment.replace(tzinfo=UTC), (shape["finer"] or "").rstrip("0")


def _is_number(value: object) -> bool:
    return isinstance(value, (int, float)) and not isinstance(value, bool)


def _equals(name: str, operand: Any) -> _Test:
    if isinstance(operand, set | frozenset):
        raise _wrong_operand(name, "a JSON value (for any of several, use $in)", operand)
    wanted = _identity(operand)
    if isinstance(wanted, str):
        return partial(operator.eq, wanted)
    return lambda value: _identity(value) == wanted


def _one_of(name: str, operand: Any) -> _Test:
    if not isinstance(operand, _COLLECTIONS):
        raise _wrong_operand(name, "a list", operand)
    wanted = frozenset(map(_identity, operand))
    return lambda value: _identity(value) in wanted


def _ordered(compare: Callable[[Any, Any], bool], name: str, operand: Any) -> _Test:
    if isinstance(operand, str):
        bound = _instant(operand)
        if bound is None and _TIME_SHAPE.fullmatch(operand):
            raise InvalidInput(f"The filter operator {name} was given a date or time that does not exist.")

        def in_order(text: str) -> bool:
            if bound and (moment := _instant(text)):
                return compare(moment, bound)
            # A year or a month alone still sorts beside a time, but 03/15/2026 does not.
            return (bound is None or text[:4].isdigit()) and compare(text, operand)

        return lambda value: isinstance(value, str) and in_order(value)
    if _is_number(operand):
        return lambda value: _is_number(value) and compare(value, operand)
    raise _wrong_operand(name, "a number or a string", operand)


def _contains(name: str, operand: Any) -> _Test:
    is_wanted = _equals(name, operand)

    def matches(value: Any) -> bool:
        if isinstance(value, str):
            return isinstance(operand, str) and operand in value
        return isinstance(value, _LISTS) and any(map(is_wanted, value))

    return matches


def _contains_any_case(name: str, operand: Any) -> _Test:
    if not isinstance(operand, str):
        raise _wrong_operand(name, "a string", operand)
    wanted = operand.casefold()

    def matches(value: Any) -> bool:
        if isinstance(value, str):
            return wanted in value.casefold()
        return isinstance(value, _LISTS) and any(
            isinstance(item, str) and item.casefold() == wanted for item in value
        )

    return matches


def _exists(name: str, operand: Any) -> _Test:
    if not isinstance(operand, bool):
        raise _wrong_operand(name, "true or false", operand)
    return lambda value: (value is not _ABSENT) is operand


def _wrong_operand(name: str, expected: str, operand: object) -> InvalidInput:
    return InvalidInput(f"The filter operator {name} takes {expected}, not {type(operand).__name__}.")


_COMPARISONS: dict[str, Callable[[str, Any], _Test]] = {
    "$eq": _equals,
    "$ne": lambda name, operand: _negated(_equals(name, operand)),
    "$gt": partial(_ordered, operator.gt),
    "$gte": partial(_ordered, operator.ge),
    "$lt": partial(_ordered, operator.lt),
    "$lte": partial(_ordered, operator.le),
    "$in": _one_of,
    "$nin": lambda name, operand: _negated(_one_of(name, operand)),
    "$contains": _contains,
    "$not_contains": lambda name, operand: _negated(_contains(name, operand)),
    "$icontains": _contains_any_case,
    "$exists": _exists,
}
