"""The chain, newest first."""

from starlette.responses import Response

from fastapi_governed_memory.console.visits import PAGE, Visit
from governed_memory.types import Event


def log(visit: Visit) -> Response:
    return visit.page("audit", events=_events(visit), verification=None)


def verify(visit: Visit) -> Response:
    verification = visit.admin.verify()
    # A broken chain may not even be readable, and that must not hide the finding.
    events = _events(visit) if verification.ok else []
    return visit.page("audit", events=events, verification=verification)


def explain(visit: Visit) -> Response:
    return visit.page("event", explanation=visit.admin.explain(visit.number("seq")))


def _events(visit: Visit) -> list[Event]:
    if not (before := visit.number("before")):
        return visit.admin.events(last=PAGE)[::-1]
    events = visit.admin.events(after=max(before - 1 - PAGE, 0), limit=PAGE)
    return [event for event in reversed(events) if event.seq < before]
