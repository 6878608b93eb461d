"""From a plan to its receipt."""

import json
from contextlib import suppress
from typing import Any

from starlette.responses import Response

from fastapi_governed_memory.console.visits import Visit
from governed_memory import InvalidInput, NotFound
from governed_memory.types import Receipt

_SELECTORS = ("subject", "ids", "key", "source", "ref", "metadata", "query")


def start(visit: Visit) -> Response:
    return visit.page("erasure", receipts=visit.admin.receipts()[::-1], offset=visit.number("offset"))


def plan(visit: Visit) -> Response:
    selector: dict[str, Any] = {name: visit.name(name) for name in _SELECTORS}
    selector["ids"] = visit.field("ids").replace(",", " ").split() or None
    selector["metadata"] = selector["metadata"] and _filter(selector["metadata"])
    selector |= {name: visit.is_ticked(name) for name in ("include_lineage", "several_people")}
    planned = visit.admin.plan_erasure(**selector)
    return visit.page("plan", plan=planned, selectors=_SELECTORS)


def erase(visit: Visit) -> Response:
    if not visit.is_ticked("sure"):
        raise InvalidInput("Nothing was erased. Tick the box that says it cannot be undone.")
    # One key for each plan, so a second submit gets the first one's receipt.
    erased = visit.admin.erase(visit.id, idempotency_key=f"console-{visit.id}")
    return visit.redirect(f"/erasure/{erased.plan}")


def forget_chroma(visit: Visit) -> Response:
    visit.admin.forget_chroma(visit.field("chroma"))
    return visit.redirect(f"/erasure/{_receipt(visit).plan}")


def receipt(visit: Visit) -> Response:
    return visit.page("receipt", receipt=_receipt(visit))


def download(visit: Visit) -> Response:
    found = _receipt(visit)
    headers = {"Content-Disposition": f'attachment; filename="receipt-{found.plan}.json"'}
    return Response(json.dumps(found.document, indent=2) + "\n", 200, headers, "application/json")


def _filter(typed: str) -> dict[str, Any]:
    with suppress(ValueError, RecursionError):
        # Above all not null, which would be no filter, and so widen the plan.
        if isinstance(parsed := json.loads(typed.removeprefix("\ufeff")), dict):
            return parsed
    raise InvalidInput('metadata must be a JSON object, such as {"order": 4821}.')


def _receipt(visit: Visit) -> Receipt:
    for each in visit.admin.receipts():
        if each.plan == visit.id:
            return each
    raise NotFound("This tenant has no receipt for that plan.")
