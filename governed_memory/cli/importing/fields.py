"""A file's row as a record. Four fields are understood; the others are metadata, whatever their names."""

import re
from collections.abc import Mapping
from datetime import UTC, datetime
from typing import Any

from governed_memory.cli.importing.request import Request
from governed_memory.cli.importing.tables import folded
from governed_memory.errors import InvalidInput
from governed_memory.importing import IncomingRecord, read_time
from governed_memory.kernel.sections import spelling

_ROUNDED = re.compile(r"\d[.,]\d+E\+\d+")
_LARGEST_EXACT_FLOAT = 2**53
_OWNER_FIELDS = ("user", "userid", "username", "owner", "ownerid")


def text_fields(request: Request) -> tuple[str, ...]:
    return (folded(request.text_field),) if request.text_field else ("text", "content")


def sole_owner(user: str, fields: Mapping[str, Any]) -> str:
    """--user, unless the item plainly names someone else."""
    for name, value in fields.items():
        if spelling(name) in _OWNER_FIELDS and _is_filled(value) and str(value).strip() != user:
            raise InvalidInput(
                f"Its field {folded(name)} seems to name an owner who is not --user. "
                "Give --user-field instead, or rename the field if it names no owner."
            )
    return user


def _is_filled(value: object) -> bool:
    return value is not None and bool(str(value).strip())


class Fields:
    def __init__(self, row: dict[str, Any]) -> None:
        self.rest = dict(row)
        self._names: dict[str, list[str]] = {}
        for name in row:
            self._names.setdefault(folded(name), []).append(name)

    def __contains__(self, field: str) -> bool:
        return field in self._names

    def is_filled(self, field: str) -> bool:
        return any(_is_filled(self.rest[name]) for name in self._names[field])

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


def as_record(row: dict[str, Any], request: Request, *, where: str, ref: str, origin: str) -> IncomingRecord:
    fields, names = Fields(row), text_fields(request)
    if not (present := [name for name in names if name in fields]):
        is_wrapper = any(
            value and isinstance(value, list) and isinstance(value[0], dict) for value in row.values()
        )
        cure = "If its rows are in a list inside it, save that list alone. " * is_wrapper
        raise InvalidInput(
            f"It has no field {' or '.join(names)}. {cure}Name the text's field with --text-field."
        )
    text = fields.take(next(filter(fields.is_filled, present), present[0]))
    write = {
        "text": "" if text is None else text,
        "key": fields.take_name("id"),
        "created_at": _time(fields.take("created_at"), request.date_format),
        "ref": ref,
        "audience": request.audience,
        "namespace": request.namespace,
    }
    user_field = folded(request.user_field or "user")
    # A blank where others have a name is no reason to give the row to --user.
    if user_field in fields or request.user_field:
        user = fields.take_name(user_field)
    elif request.user and request.audience == "user":
        user = sole_owner(request.user, fields.rest)
    else:
        user = request.user
    if user is None and request.audience == "user":
        cure = "" if user_field in fields or request.user_field else " Name one with --user or --user-field."
        raise InvalidInput(f"It has no owner, since it has nothing under {user_field}.{cure}")
    write["metadata"] = {name: value for name, value in fields.rest.items() if value is not None}
    return IncomingRecord(where=where, user=user, write=write, origin=origin)


def _time(value: object, date_format: str | None) -> datetime | None:
    if date_format and isinstance(value, str) and value:
        try:
            moment = datetime.strptime(value, date_format)  # noqa: DTZ007
        except ValueError:
            raise InvalidInput("created_at does not fit --date-format.") from None
        return moment if moment.tzinfo else moment.replace(tzinfo=UTC)
    try:
        return read_time(value, "created_at")
    except InvalidInput as error:
        raise InvalidInput(f"{error} Name any other form, as in --date-format %d/%m/%Y.") from None
