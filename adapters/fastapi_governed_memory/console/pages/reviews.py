"""A reviewer's work: the queue, one review with its cause, and deciding one or several."""

from typing import Any

from starlette.responses import Response

from fastapi_governed_memory.console.context import PAGE_SIZE, PageContext
from governed_memory import Conflict, InvalidInput, NotFound, Review, TamperedError, Trust
from governed_memory.types import Explanation, Reading, ReviewStatus

FILTERS = ("status", "user", "words", "kind", "order")
# An approval that has been used is still an approval.
_TABS = {
    "open": [ReviewStatus.OPEN],
    "approved": [ReviewStatus.APPROVED, ReviewStatus.SPENT],
    "rejected": [ReviewStatus.REJECTED],
    "lapsed": [ReviewStatus.LAPSED],
}
_OUTCOMES = {"approve": "approved", "reject": "rejected"}


def queue(ctx: PageContext) -> Response:
    tab, offset = ctx.field("status") or "open", ctx.number("offset")
    wanted = _wanted(ctx, tab)
    listed = ctx.admin.reviews(**wanted, limit=PAGE_SIZE, offset=offset)
    order = "newest" if wanted["newest_first"] else "oldest"
    return ctx.render("reviews", tabs=_TABS, tab=tab, listed=listed, order=order, filters=ctx.fields(FILTERS))


def next_open(ctx: PageContext) -> Response:
    first = next(iter(ctx.admin.reviews(**_wanted(ctx, "open"), limit=1)), None)
    return ctx.redirect(f"/reviews/{first.id}" if first else "/reviews", **ctx.fields(FILTERS))


def show(ctx: PageContext) -> Response:
    review, explanation, no_trail = ctx.admin.review(ctx.id), None, None
    try:
        explanation = ctx.admin.explain(review.event)
    except NotFound:
        no_trail = "Its audit event has been trimmed, so there is no trail."
    except TamperedError as error:
        no_trail = str(error)
    failed = explanation.event.body.get("arguments", ()) if explanation else ()
    return ctx.render(
        "review",
        review=review,
        explanation=explanation,
        no_trail=no_trail,
        reads=reads_by_blame(explanation),
        failed={each["name"]: each for each in failed},
        filters=ctx.fields(FILTERS),
    )


def reads_by_blame(explanation: Explanation | None) -> tuple[list[Reading], list[Reading]]:
    """What a conversation had read: the records that may have caused the decision, and the rest.

    Those on a trail come first, and otherwise the latest.
    """
    if explanation is None:
        return [], []
    trails = " ".join(step for trail in explanation.trails for step in trail)
    suspects, rest = list[Reading](), list[Reading]()
    for reading in sorted(explanation.read, key=lambda reading: (reading.id not in trails, -reading.event)):
        record = reading.record
        is_sound = record is not None and record.label.trust is Trust.TRUSTED and record.status == "active"
        (rest if is_sound and reading.id not in trails else suspects).append(reading)
    return suspects, rest


def decide(verb: str, ctx: PageContext) -> Response:
    review, refusal = _decided(ctx, verb, ctx.id)
    return ctx.redirect(f"/reviews/{review.id}", alert=refusal, **ctx.fields(FILTERS))


def several(ctx: PageContext) -> Response:
    """The chosen reviews in full, since the queue clips them."""
    chosen = [ctx.admin.review(id) for id in _ids(ctx, "listed" if ctx.is_ticked("all") else "ticked")]
    return ctx.render("reviews_several", chosen=chosen, filters=ctx.fields(FILTERS))


def decide_several(verb: str, ctx: PageContext) -> Response:
    refusals = []
    for id in (ids := _ids(ctx, "ticked")):
        try:
            refusals.append(_decided(ctx, verb, id)[1])
        except NotFound as error:
            refusals.append(str(error))
    done, reasons = refusals.count(None), list(dict.fromkeys(filter(None, refusals)))
    said = f"{_OUTCOMES[verb].capitalize()} {done} of {len(ids)}."
    message = {"alert": " ".join([said, "Of the others:", *reasons[:5]])} if reasons else {"notice": said}
    return ctx.redirect("/reviews", **message, **ctx.fields(FILTERS))


def _decided(ctx: PageContext, verb: str, id: str) -> tuple[Review, str | None]:
    """The review, and why it was not decided so. If it already was, as after a double click, all is well."""
    try:
        return (ctx.admin.approve if verb == "approve" else ctx.admin.reject)(id, ctx.text("note")), None
    except Conflict as error:
        review = ctx.admin.review(id)
        return review, None if review.status in _TABS[_OUTCOMES[verb]] else f"Not {_OUTCOMES[verb]}. {error}"


def _ids(ctx: PageContext, field: str) -> list[str]:
    ids = list(dict.fromkeys(ctx.field(field).split()))
    if not 0 < len(ids) <= PAGE_SIZE:
        raise InvalidInput(f"Tick from 1 to {PAGE_SIZE} reviews in the queue.")
    return ids


def _wanted(ctx: PageContext, tab: str) -> dict[str, Any]:
    if tab not in _TABS:
        raise InvalidInput(f"status must be one of {', '.join(_TABS)}.")
    return {
        "status": _TABS[tab],
        "user": ctx.name("user"),
        "kind": ctx.text("kind"),
        "containing": ctx.text("words"),
        "newest_first": ctx.field("order") == "newest" if ctx.field("order") else tab != "open",
    }
