"""The queue, beside one review."""

from starlette.responses import Response

from fastapi_governed_memory.console.visits import PAGE, Visit
from governed_memory import NotFound, Review
from governed_memory.types import Explanation, ReviewStatus


def queue(visit: Visit) -> Response:
    status = visit.request.query_params.get("status", "open")
    id = visit.request.path_params.get("id")
    chosen = None if id is None else visit.admin.review(id)
    reviews = visit.admin.reviews(status)
    if status != ReviewStatus.OPEN:
        reviews.reverse()
    offset = visit.number("offset")
    listed = reviews[offset : offset + PAGE]
    chosen = chosen or next(iter(listed), None)
    return visit.page(
        "reviews",
        statuses=list(ReviewStatus),
        status=status,
        total=len(reviews),
        offset=offset,
        listed=listed,
        review=chosen,
        explanation=chosen and _explanation(visit, chosen),
    )


def approve(visit: Visit) -> Response:
    return visit.redirect(f"/reviews/{visit.admin.approve(visit.id).id}")


def reject(visit: Visit) -> Response:
    return visit.redirect(f"/reviews/{visit.admin.reject(visit.id).id}")


def _explanation(visit: Visit, review: Review) -> Explanation | None:
    """None once retention has trimmed the event, which the page says."""
    try:
        return visit.admin.explain(review.event)
    except NotFound:
        return None
