"""One record: its lineage, and what a reviewer can do about it."""

from starlette.responses import Response

from fastapi_governed_memory.console import graph
from fastapi_governed_memory.console.visits import Visit


def show(visit: Visit) -> Response:
    return _lineage(visit, visit.id)


def find(visit: Visit) -> Response:
    # No redirect: whatever was typed would reach a URL.
    return _lineage(visit, visit.field("id").strip())


def preview(visit: Visit) -> Response:
    return visit.page("quarantine", id=visit.id, lineage=visit.admin.lineage(visit.id))


def quarantine(visit: Visit) -> Response:
    cascade = not visit.is_ticked("alone")
    visit.admin.quarantine(visit.id, visit.field("reason").strip() or None, cascade=cascade)
    return visit.redirect(f"/records/{visit.id}")


def release(visit: Visit) -> Response:
    visit.admin.release(visit.id)
    return visit.redirect(f"/records/{visit.id}")


def endorse(visit: Visit) -> Response:
    visit.admin.endorse(visit.id)
    return visit.redirect(f"/records/{visit.id}")


def _lineage(visit: Visit, id: str) -> Response:
    lineage = visit.admin.lineage(id)
    return visit.page(
        "record",
        id=id,
        lineage=lineage,
        graph=graph.laid_out(id, lineage),
        box=(graph.WIDTH, graph.HEIGHT),
    )
