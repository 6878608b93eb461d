"""Errors that code written for Mem0 catches as before."""

import sys
from collections.abc import Hashable
from functools import cache
from typing import cast

from governed_memory import GovernedMemoryError, InvalidInput, NotFound


class UnknownMemory(NotFound, ValueError):
    """Mem0 raises ValueError for an unknown id."""

    def __init__(self, message: str = "No memory with that id is within the caller's reach.") -> None:
        super().__init__(message)


def as_mem0_error(ours: type[GovernedMemoryError], theirs: str, code: str, message: str) -> Exception:
    """Code that catches one of Mem0's types has imported it, so there is no need to import it here."""
    module = sys.modules.get("mem0.exceptions")
    if module is None:
        return ours(message)
    return _subclass(getattr(module, theirs), cast(Hashable, ours))(message, code)


def validation_error(code: str, message: str) -> Exception:
    return as_mem0_error(InvalidInput, "ValidationError", code, message)


def named(key: object) -> str:
    """A key for an error message, unless it may be somebody's words."""
    return repr(key) if isinstance(key, str) and key.isidentifier() and len(key) < 40 else "of that name"


@cache
def _subclass(theirs: type[Exception], ours: type[Exception]) -> type[Exception]:
    return type(theirs.__name__, (theirs, ours), {"__module__": __name__})
