"""Writing TOML that has comments, which TOML libraries do not. Names and descriptions may be hostile."""

import re
import textwrap
from collections.abc import Mapping

_WIDTH = 108
_NEEDS_ESCAPE = re.compile(r'[^ -~]|["\\]')


def key(name: str) -> str:
    return name if re.fullmatch(r"[A-Za-z0-9_-]+", name) else value(name)


def value(data: object) -> str:
    """A value on one line. Strings are ASCII, so that nothing in them can hide or reorder what is shown."""
    if isinstance(data, Mapping):
        return f"{{ {', '.join(pair(name, item) for name, item in data.items())} }}" if data else "{}"
    if isinstance(data, list | tuple):
        return f"[{', '.join(map(value, data))}]"
    if isinstance(data, str):
        return '"' + _NEEDS_ESCAPE.sub(_escape, data) + '"'
    return str(data).lower()


def pair(name: str, data: object) -> str:
    return f"{key(name)} = {value(data)}"


def comment(text: str) -> list[str]:
    """The text as lines of comment, with anything that is not printable made a space."""
    printable = "".join(character if character.isprintable() else " " for character in text)
    return [f"# {line}" for line in textwrap.wrap(printable, _WIDTH, break_on_hyphens=False)]


def _escape(found: re.Match[str]) -> str:
    return f"\\{found[0]}" if found[0] in '"\\' else f"\\U{ord(found[0]):08X}"
