"""A privacy officer's work: export a person, plan an erasure, leave rows out, erase, and keep the receipt."""

import json
from contextlib import suppress
from typing import Any

import ijson
from starlette.responses import Response

from fastapi_governed_memory.console.context import PageContext
from fastapi_governed_memory.console.downloads import Download, json_file
from governed_memory import Conflict, InvalidInput, NotFound
from governed_memory.types import ErasurePlan, Receipt

_SELECTORS = ("subject", "ids", "key", "source", "ref", "metadata", "query")
_OPTIONS = ("include_lineage", "several_people")


def start(ctx: PageContext) -> Response:
    sought = (ctx.text("find") or "").casefold()
    receipts = [
        each for each in ctx.admin.receipts() if sought in f"{each.plan} {each.reference or ''}".casefold()
    ]
    return ctx.render("erasure", 400 if ctx.field("mistake") else 200, receipts=receipts[::-1])


def export(ctx: PageContext) -> Response:
    with Download("export.json") as download:
        try:
            ctx.admin.export_to(download.path, ctx.field("subject"))
        except InvalidInput as error:
            return _back_to_the_form(ctx, str(error))
        with download.path.open("rb") as file:
            nothing_found = next(ijson.items(file, "nothing_found"))
        if nothing_found:
            return _back_to_the_form(
                ctx, "Nothing is held under that exact name. Check its spelling and case."
            )
        return download.response("application/json")


def plan(ctx: PageContext) -> Response:
    try:
        selector: dict[str, Any] = {name: ctx.name(name) for name in _SELECTORS}
        selector["ids"] = ctx.field("ids").replace(",", " ").split() or None
        selector["metadata"] = selector["metadata"] and _filter(selector["metadata"])
        selector |= {name: ctx.is_ticked(name) for name in _OPTIONS}
        planned = ctx.admin.plan_erasure(**selector)
    except InvalidInput as error:
        return _back_to_the_form(ctx, str(error))
    return ctx.redirect(f"/erasure/plans/{planned.id}")


def show_plan(ctx: PageContext) -> Response:
    try:
        planned = ctx.admin.erasure_plan(ctx.id)
    except Conflict:
        if _receipt(ctx) is None:
            raise
        return ctx.redirect(f"/erasure/{ctx.id}")
    kept, alike = set(planned.selected_by.get("keep", ())), set(planned.similar_records)
    related = [record for record in planned.related_records if record.id not in kept]
    rows = [*planned.records, *(record for record in planned.related_records if record.id in kept)]
    return ctx.render(
        "plan",
        plan=planned,
        # In an order that ticking does not change.
        rows=sorted(rows, key=lambda record: (record.updated_at, record.id)),
        kept=kept,
        by_lineage=[record for record in related if record.id not in alike],
        by_meaning=[record for record in related if record.id in alike],
    )


def plan_again(ctx: PageContext) -> Response:
    """With the rows as they are ticked now. Turning the page does this too, so that no tick is lost."""
    planned = ctx.admin.erasure_plan(ctx.id)
    changes: dict[str, Any] = {"include_lineage": True} if ctx.is_ticked("include_lineage") else {}
    if (kept := _kept(ctx, planned)) is not None:
        changes["keep"] = kept
    id = _changed(ctx, planned, **changes) if changes else planned.id
    return ctx.redirect(f"/erasure/plans/{id}", **ctx.fields(("offset", "reference")))


def erase(ctx: PageContext) -> Response:
    if not ctx.is_ticked("sure"):
        raise InvalidInput("Nothing was erased. Tick the box that says it cannot be undone.")
    if ctx.field("listed") and _receipt(ctx) is None:
        planned = ctx.admin.erasure_plan(ctx.id)
        if (kept := _kept(ctx, planned)) is not None:
            id = _changed(ctx, planned, keep=kept)
            alert = "Nothing was erased, since you changed the ticks. This is the plan as it stands now."
            return ctx.redirect(f"/erasure/plans/{id}", alert=alert, reference=ctx.text("reference"))
    # One key for each plan, so a second submit gets the first one's receipt.
    erased = ctx.admin.erase(ctx.id, idempotency_key=f"console-{ctx.id}", reference=ctx.text("reference"))
    return ctx.redirect(f"/erasure/{erased.plan}")


def forget_chroma(ctx: PageContext) -> Response:
    ctx.admin.forget_chroma(ctx.field("chroma"))
    return ctx.redirect(
        f"/erasure/{_known_receipt(ctx).plan}", notice="That Chroma is declared gone. Try again."
    )


def show_receipt(ctx: PageContext) -> Response:
    return ctx.render("receipt", receipt=_known_receipt(ctx))


def download_receipt(ctx: PageContext) -> Response:
    found = _known_receipt(ctx)
    return json_file(f"receipt-{found.plan}.json", found.document)


def _changed(ctx: PageContext, planned: ErasurePlan, **changes: Any) -> str:
    """The id of a new plan, which differs from this one so."""
    return ctx.admin.plan_erasure(**planned.selected_by | changes).id


def _kept(ctx: PageContext, planned: ErasurePlan) -> list[str] | None:
    """The records to leave out, or None if the ticks are as the plan has them."""
    before, listed = set(planned.selected_by.get("keep", ())), set(ctx.field("listed").split())
    now = (before - listed) | listed.difference(ctx.field("ticked").split())
    return None if now == before else sorted(now)


def _back_to_the_form(ctx: PageContext, mistake: str) -> Response:
    return ctx.turn_to("/erasure", start, ctx.fields((*_SELECTORS, *_OPTIONS)) | {"mistake": mistake})


def _filter(typed: str) -> dict[str, Any]:
    with suppress(ValueError, RecursionError):
        # JSON's null would mean no filter, and so widen the plan.
        if isinstance(parsed := json.loads(typed.removeprefix("\ufeff")), dict):
            return parsed
    raise InvalidInput('metadata must be a JSON object, such as {"order": 4821}.')


def _receipt(ctx: PageContext) -> Receipt | None:
    return next((each for each in ctx.admin.receipts() if each.plan == ctx.id), None)


def _known_receipt(ctx: PageContext) -> Receipt:
    if (found := _receipt(ctx)) is None:
        raise NotFound("This tenant has no receipt for that plan.")
    return found
