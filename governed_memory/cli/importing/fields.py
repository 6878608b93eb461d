"""A file's row as a record. Four fields are understood; the others are metadata, whatever their names."""

import re
from collections.abc import Mapping
from datetime import UTC, datetime
from typing import Any

from governed_memory.cli.importing.request import Request
from governed_memory.cli.reading.fields import Fields, folded, is_filled, text_fields
from governed_memory.errors import InvalidInput
from governed_memory.importing import IncomingRecord, read_time
from governed_memory.kernel.sections import spelling

_OWNER_FIELDS = ("user", "userid", "username", "owner", "ownerid")


def other_owners_field(user: str, fields: Mapping[str, Any]) -> str | None:
    """The field in which an item plainly names someone else than --user."""
    for name, value in fields.items():
        if spelling(name) in _OWNER_FIELDS and is_filled(value) and str(value).strip() != user:
            return name
    return None


def as_record(row: dict[str, Any], request: Request, *, where: str, ref: str, origin: str) -> IncomingRecord:
    fields = Fields(row)
    write = {
        "text": fields.take_text(text_fields(request.text_field)),
        "key": fields.take_name("id"),
        "created_at": _time(fields.take("created_at"), request.date_format),
        "ref": ref,
        "audience": request.audience,
        "namespace": request.namespace,
    }
    user = _owner(fields, request)
    write["metadata"] = {name: value for name, value in fields.rest.items() if value is not None}
    return IncomingRecord(where=where, user=user, write=write, origin=origin)


def _owner(fields: Fields, request: Request) -> str | None:
    field, is_needed = folded(request.user_field or "user"), request.audience == "user"
    # A blank where others have a name is no reason to give the row to --user.
    is_named = field in fields or bool(request.user_field)
    user = fields.take_name(field) if is_named else request.user
    if is_needed and user is None:
        cure = "" if is_named else " Name one with --user or --user-field."
        raise InvalidInput(f"It has no owner, since it has nothing under {field}.{cure}")
    if is_needed and user and not is_named and (other := other_owners_field(user, fields.rest)):
        raise InvalidInput(
            f"Its field {folded(other)} seems to name an owner who is not --user. "
            "Give --user-field instead, or rename the field if it names no owner."
        )
    return user


def _time(value: object, date_format: str | None) -> datetime | None:
    # In JSON, a date such as 20260301 is often a number.
    if date_format and is_filled(value):
        try:
            moment = datetime.strptime(str(value).strip(), date_format)  # noqa: DTZ007
        except (ValueError, re.error):
            raise InvalidInput("created_at does not fit --date-format.") from None
        return moment if moment.tzinfo else moment.replace(tzinfo=UTC)
    try:
        return read_time(value, "created_at")
    except InvalidInput as error:
        raise InvalidInput(f"{error} Name any other form, as in --date-format %d/%m/%Y.") from None
