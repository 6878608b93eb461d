"""From a plan to its receipt."""

import json

from starlette.responses import Response

from fastapi_governed_memory.console.visits import Visit
from governed_memory import InvalidInput, NotFound
from governed_memory.types import Receipt


def start(visit: Visit) -> Response:
    return visit.page("erasure", receipts=visit.admin.receipts()[::-1], offset=visit.number("offset"))


def plan(visit: Visit) -> Response:
    subject, source, ref, query = map(visit.name, ("subject", "source", "ref", "query"))
    ids = visit.field("ids").replace(",", " ").split() or None
    wide = visit.is_ticked("include_lineage")
    planned = visit.admin.plan_erasure(
        subject=subject, ids=ids, source=source, ref=ref, query=query, include_lineage=wide
    )
    return visit.page("plan", plan=planned)


def erase(visit: Visit) -> Response:
    if not visit.is_ticked("sure"):
        raise InvalidInput("Nothing was erased. Tick the box that says it cannot be undone.")
    # One key for each plan, so a second submit gets the first one's receipt.
    erased = visit.admin.erase(visit.id, idempotency_key=f"console-{visit.id}")
    return visit.redirect(f"/erasure/{erased.plan}")


def receipt(visit: Visit) -> Response:
    return visit.page("receipt", receipt=_receipt(visit))


def download(visit: Visit) -> Response:
    found = _receipt(visit)
    headers = {"Content-Disposition": f'attachment; filename="receipt-{found.plan}.json"'}
    return Response(json.dumps(found.document, indent=2) + "\n", 200, headers, "application/json")


def _receipt(visit: Visit) -> Receipt:
    for each in visit.admin.receipts():
        if each.plan == visit.id:
            return each
    raise NotFound("This tenant has no receipt for that plan.")
