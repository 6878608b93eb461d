"""An auditor's work: finding events, verifying the chain, and taking it away to check elsewhere."""

import json
from contextlib import suppress
from datetime import UTC, datetime
from typing import Any

from starlette.responses import Response

from fastapi_governed_memory.console.context import PAGE_SIZE, PageContext
from fastapi_governed_memory.console.downloads import Download, attachment, json_file
from fastapi_governed_memory.console.pages.reviews import reads_by_blame
from governed_memory import InvalidInput, NotFound, TamperedError

_FILTERS = ("user", "verdict", "call", "since", "until")


def log(ctx: PageContext) -> Response:
    wanted: dict[str, Any] = {
        "user": ctx.name("user"),
        "verdict": ctx.text("verdict"),
        "call": ctx.text("call"),
        "since": _time(ctx, "since"),
        "until": _time(ctx, "until"),
    }
    after, before, altered = ctx.number("after"), ctx.number("before"), list[int]()
    # One more than a page, to know whether there is another.
    place = (
        {"after": after, "limit": PAGE_SIZE + 1}
        if after
        else {"before": before or None, "last": PAGE_SIZE + 1}
    )
    events = ctx.admin.events(**wanted | place, on_altered=altered.append)
    rows = sorted(
        ({event.seq: event for event in events} | dict.fromkeys(altered)).items(), reverse=not after
    )
    has_more = len(rows) > PAGE_SIZE
    return ctx.render(
        "audit",
        rows=sorted(rows[:PAGE_SIZE], reverse=True),
        has_newer=has_more if after else bool(before),
        has_older=bool(after) or has_more,
        filters=ctx.fields(_FILTERS),
    )


def _time(ctx: PageContext, name: str) -> datetime | None:
    """The page shows times in UTC, so it takes them so too."""
    try:
        time = datetime.fromisoformat(typed) if (typed := ctx.text(name)) else None
    except ValueError:
        raise InvalidInput(f"{name} is not a valid time. Write it like 2026-03-01 09:30.") from None
    return time and time.replace(tzinfo=time.tzinfo or UTC)


def show(ctx: PageContext) -> Response:
    """An auditor sees the event. A reviewer, who may read people's text, sees what led to it."""
    seq, event, explanation, altered = ctx.number("seq"), None, None, None
    try:
        if ctx.has_role("auditor"):
            event = next(iter(ctx.admin.events(after=max(seq - 1, 0), before=seq + 1)), None)
            if event is None:
                raise NotFound(f"This tenant has no event {seq}, or a sweep trimmed it.")
        if event is None or ctx.has_role("reviewer"):
            explanation = ctx.admin.explain(seq)
            event = explanation.event
    except TamperedError as error:
        altered = str(error)
    return ctx.render(
        "event",
        seq=seq,
        event=event,
        explanation=explanation,
        reads=reads_by_blame(explanation),
        altered=altered,
    )


def verify(ctx: PageContext) -> Response:
    return ctx.render("verify", verification=ctx.admin.verify(head=_kept_head(ctx)))


def _kept_head(ctx: PageContext) -> dict[str, Any] | None:
    if not (typed := ctx.text("head")):
        return None
    with suppress(ValueError, RecursionError):
        # Never a string, which the library would take for the path of a file on the server.
        if isinstance(head := json.loads(typed.removeprefix("\ufeff")), dict):
            return head
    raise InvalidInput("That is not a head. Paste the whole of a head.json that was saved earlier.")


def download_head(ctx: PageContext) -> Response:
    return json_file("head.json", ctx.admin.head())


def download_public_key(ctx: PageContext) -> Response:
    return Response(ctx.admin.public_key() + "\n", 200, attachment("public.key"), "text/plain")


def download_chain(ctx: PageContext) -> Response:
    with Download("chain.jsonl") as download:
        ctx.admin.export_audit(download.path)
        return download.response("application/jsonl")
