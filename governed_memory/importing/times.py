"""Times as other stores and files give them."""

import re
from datetime import UTC, datetime

from governed_memory.errors import InvalidInput

# From 1973 on, which tells them from a spreadsheet's day numbers and from 20260301.
_SECONDS = re.compile(r"[0-9]{9,10}(\.[0-9]+)?")
_MILLISECONDS = re.compile(r"[0-9]{12,13}(\.[0-9]+)?")


def read_time(value: object, field: str) -> datetime | None:
    """ISO 8601 or Unix time. With no zone it is UTC, so that every machine reads it alike."""
    if value is None or value == "":
        return None
    text = str(value).strip()
    if _SECONDS.fullmatch(text) or _MILLISECONDS.fullmatch(text):
        return datetime.fromtimestamp(float(text) / (1 if _SECONDS.fullmatch(text) else 1_000), UTC)
    try:
        moment = datetime.fromisoformat(text)
        return moment.astimezone(UTC) if moment.tzinfo else moment.replace(tzinfo=UTC)
    except (ValueError, OverflowError):
        raise InvalidInput(f"{field} is not a date such as 2026-03-01 or 2026-03-01T09:30:00Z.") from None
