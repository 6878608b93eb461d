"""Checks on identifiers. A message names the argument and never repeats its value."""

import json
import re
from collections.abc import Iterable, Mapping

from governed_memory.errors import InvalidInput
from governed_memory.limits import MAX_NAME_CHARS, MAX_NAMES

OWN = "user"
TENANT = "tenant"
# The space of all of a tenant's records that have a list of readers.
LISTED = "listed"
# How a list names a user: as callers give it, and by pseudonym once it is stored.
USER, PERSON = "user:", "person:"

_UNSTORABLE = re.compile(r"[\x00\ud800-\udfff]")
_AUDIENCE = re.compile(r"user|tenant|(?:team|agent):.+", re.DOTALL)


def checked_name(value: object, argument: str, most: int = MAX_NAME_CHARS) -> str:
    if not isinstance(value, str) or not value.strip():
        found = "a blank one" if isinstance(value, str) else type(value).__name__
        raise InvalidInput(f"{argument} must be a non-empty string, not {found}.")
    if len(value) > most:
        raise InvalidInput(f"{argument} is over the limit of {most:,} characters; shorten it.")
    if _UNSTORABLE.search(value):
        raise InvalidInput(f"{argument} holds a NUL or a lone surrogate; remove it.")
    return value


def optional_name(value: object, argument: str) -> str | None:
    return None if value is None else checked_name(value, argument)


def checked_names(values: object, argument: str) -> tuple[str, ...]:
    """Accept a list of names, one name as a string, or None for no names."""
    if values is None:
        return ()
    listed = tuple(values) if isinstance(values, Iterable) and not isinstance(values, str) else (values,)
    if len(listed) > MAX_NAMES:
        raise InvalidInput(f"{argument} is over the limit of {MAX_NAMES:,} entries; pass fewer.")
    return tuple(checked_name(value, argument) for value in listed)


def checked_audience(value: object) -> str:
    audience = OWN if value is None else checked_name(value, "audience")
    if not _AUDIENCE.fullmatch(audience):
        raise InvalidInput(
            'audience must be "user" (your own space), "team:NAME", "agent:NAME" or "tenant". '
            'Only a list, where one is taken, names a person: ["user:NAME"].'
        )
    return audience


def checked_readers(value: object) -> str:
    """Accept one space, or a list of spaces and of users as "user:NAME", which becomes one string."""
    if value is None or isinstance(value, str):
        return checked_audience(value)
    if isinstance(value, Mapping) or not (given := checked_names(value, "audience")):
        raise InvalidInput('audience must name a space, or be a list such as ["team:hr", "user:hana"].')
    return joined(map(checked_reader, given))


def checked_reader(value: str) -> str:
    if value.startswith(USER):
        return USER + checked_name(value.removeprefix(USER), "The user in an audience")
    return checked_audience(value)


def joined(readers: Iterable[str]) -> str:
    """A list as one audience. No space's name begins with a bracket."""
    return json.dumps(sorted(set(readers)), ensure_ascii=False)


def is_list(audience: str) -> bool:
    return audience.startswith("[")


def members(audience: str) -> frozenset[str]:
    return frozenset(json.loads(audience) if is_list(audience) else (audience,))


def space_of(audience: str) -> str:
    return LISTED if is_list(audience) else audience
