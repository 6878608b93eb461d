"""A row's fields, whatever the case and spacing of their names."""

import re
from collections.abc import Sequence
from typing import Any

import click

from governed_memory.errors import InvalidInput

_ROUNDED = re.compile(r"\d[.,]\d+E\+\d+")
_LARGEST_EXACT_FLOAT = 2**53

text_field_option = click.option(
    "--text-field", metavar="NAME", help="The field with a row's text. Default: text, else content."
)


def folded(name: str) -> str:
    """So that "Created At" and "created_at" are one field."""
    return "_".join(name.casefold().split())


def text_fields(named: str | None) -> tuple[str, ...]:
    return (folded(named),) if named else ("text", "content")


def is_filled(value: object) -> bool:
    return value is not None and bool(str(value).strip())


class Fields:
    def __init__(self, row: dict[str, Any]) -> None:
        self.rest = dict(row)
        self._names: dict[str, list[str]] = {}
        for name in row:
            self._names.setdefault(folded(name), []).append(name)

    def __contains__(self, field: str) -> bool:
        return field in self._names

    def take(self, field: str) -> Any:
        names = self._names.get(field, [])
        if len(names) > 1:
            raise InvalidInput(f"It has several fields named {field}. Keep one.")
        return self.rest.pop(names[0]) if names else None

    def take_name(self, field: str) -> str | None:
        value = self.take(field)
        if isinstance(value, float) and value.is_integer() and abs(value) < _LARGEST_EXACT_FLOAT:
            value = int(value)
        if isinstance(value, bool) or not isinstance(value, str | int | None):
            raise InvalidInput(f"Its {field} must be a string or a whole number.")
        name = "" if value is None else str(value).strip()
        if _ROUNDED.fullmatch(name):
            raise InvalidInput(
                f"A spreadsheet has rounded its {field}. Format the column as text, and export again."
            )
        # pandas writes 42 as 42.0 in a column that has a blank.
        return re.sub(r"^(\d+)\.0$", r"\1", name) or None

    def take_text(self, names: Sequence[str]) -> Any:
        """From the first of these fields that is not blank."""
        if not (present := [name for name in names if name in self]):
            is_wrapper = any(
                value and isinstance(value, list) and isinstance(value[0], dict)
                for value in self.rest.values()
            )
            cure = "If its rows are in a list inside it, save that list alone. " * is_wrapper
            raise InvalidInput(
                f"It has no field {' or '.join(names)}. {cure}Name the text's field with --text-field."
            )
        filled = (
            field for field in present if any(is_filled(self.rest[name]) for name in self._names[field])
        )
        text = self.take(next(filled, present[0]))
        return "" if text is None else text
