"""Dates as people and programs write them. One that can be read in two ways is refused."""

import re
from contextlib import suppress
from datetime import UTC, datetime, tzinfo

from dateutil import parser, tz

from governed_memory.errors import InvalidInput

_NUMBER = re.compile(r"([0-9]+)(\.[0-9]+)?")
_DATE_IN_DIGITS = re.compile(r"(?:19|20)\d\d(?:0[1-9]|1[0-2])[0-3]\d(?:\d\d){0,3}")
# By the number of digits. From 1973 on, which tells Unix time from a spreadsheet's day numbers.
_UNITS_IN_A_SECOND = {9: 1, 10: 1, 12: 1_000, 13: 1_000}
_YEAR = re.compile(r"(?<![\d+])(?:19|20)\d\d(?!\d)")
# dateutil reads GMT+0100 as POSIX does, with the sign reversed.
_BEFORE_AN_OFFSET = re.compile(r"(?:GMT|UTC) ?(?=[+-]\d)", re.IGNORECASE)
_LONGEST = 100


def read_time(value: object, field: str) -> datetime | None:
    """Parse a date or Unix time. With no zone it is UTC, so that every machine reads it alike."""
    if value is None or value == "":
        return None
    text = str(value).strip()
    try:
        readings = {_in_utc(each) for each in _readings(text)}
    except (ValueError, ArithmeticError):
        readings = set()
    if len(readings) > 1:
        raise InvalidInput(
            f"{field} is not a whole date, or can be read in two ways. Write it as 2026-03-01."
        )
    if not readings:
        raise InvalidInput(f"{field} is not a date such as 2026-03-01 or 2026-03-01T09:30:00Z.")
    return readings.pop()


def _readings(text: str) -> list[datetime]:
    if number := _NUMBER.fullmatch(text):
        return _of_number(number[1], float(text))
    with suppress(ValueError):
        return [datetime.fromisoformat(text)]
    if len(text) > _LONGEST or not (year := _YEAR.search(text)):
        return []
    # A part that the text leaves out comes from the default, so two defaults show it.
    return [
        parser.parse(
            _BEFORE_AN_OFFSET.sub(" ", text),
            default=default,
            dayfirst=day_first and year.start() > 0,
            tzinfos=_zone,
        )
        for default, day_first in ((datetime(2000, 1, 1), False), (datetime(2004, 3, 2), True))  # noqa: DTZ001
    ]


def _of_number(digits: str, number: float) -> list[datetime]:
    units = _UNITS_IN_A_SECOND.get(len(digits))
    as_unix_time = [datetime.fromtimestamp(number / units, UTC)] if units else []
    if not _DATE_IN_DIGITS.fullmatch(digits):
        return as_unix_time
    if len(digits) == len("2026030409") and as_unix_time[0] <= datetime.now(UTC):
        return as_unix_time
    if not number.is_integer():
        return []
    return [datetime.fromisoformat(f"{digits[:8]}T{digits[8:] or '00'}")]


def _zone(name: str | None, offset: int | None) -> tzinfo:
    if name and offset is None:
        raise ValueError("A zone's abbreviation, such as CST or IST, names several zones.")
    return tz.tzoffset(None, offset or 0)


def _in_utc(moment: datetime) -> datetime:
    return moment.astimezone(UTC) if moment.tzinfo else moment.replace(tzinfo=UTC)
