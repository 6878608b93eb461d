"""The console's pages. Each makes the library's calls as the signed-in key, which checks the roles."""

import json
import tomllib
from contextlib import suppress
from difflib import unified_diff
from typing import Any

import tomli_w
from starlette.responses import Response

from fastapi_governed_memory.console import rendering
from fastapi_governed_memory.console.rendering import spell_out_invisible
from fastapi_governed_memory.console.sessions import PAGE_SIZE, PageContext
from governed_memory import InvalidInput, NotFound, Policy, PolicyError, Review, Trust, load_policy
from governed_memory.adapting import users_named_like
from governed_memory.types import Event, Explanation, Receipt, ReviewStatus

_SELECTORS = ("subject", "ids", "key", "source", "ref", "metadata", "query")
# Common names that the page asks the policy about, besides those that it lists.
_SOURCES = ("user", "system", "agent", "reviewed", "import", "unguarded", "email", "web")
_ACTIONS = ("refund", "send_email", "escalate")


def home(ctx: PageContext) -> Response:
    """Redirect to the first page that the key's roles are for."""
    roles = set(ctx.grant.roles)
    first = "/reviews" if roles & {"admin", "reviewer"} else "/audit" if "auditor" in roles else "/search"
    return ctx.redirect(first)


def review_queue(ctx: PageContext) -> Response:
    status = ctx.request.query_params.get("status", "open")
    id = ctx.request.path_params.get("id")
    chosen = None if id is None else ctx.admin.review(id)
    reviews = ctx.admin.reviews(status)
    if status != ReviewStatus.OPEN:
        reviews.reverse()
    offset = ctx.number("offset")
    listed = reviews[offset : offset + PAGE_SIZE]
    chosen = chosen or next(iter(listed), None)
    explanation = _explanation(ctx, chosen) if chosen else None
    failed = explanation.event.body.get("arguments", ()) if explanation else ()
    return ctx.render(
        "reviews",
        statuses=list(ReviewStatus),
        status=status,
        total=len(reviews),
        offset=offset,
        listed=listed,
        review=chosen,
        explanation=explanation,
        failed={each["name"]: each for each in failed},
    )


def approve(ctx: PageContext) -> Response:
    return ctx.redirect(f"/reviews/{ctx.admin.approve(ctx.id).id}")


def reject(ctx: PageContext) -> Response:
    return ctx.redirect(f"/reviews/{ctx.admin.reject(ctx.id).id}")


def _explanation(ctx: PageContext, review: Review) -> Explanation | None:
    """Why the review was opened, or None if retention has trimmed its event."""
    try:
        return ctx.admin.explain(review.event)
    except NotFound:
        return None


def search_form(ctx: PageContext) -> Response:
    return ctx.render("search", found=None)


def search(ctx: PageContext) -> Response:
    purpose, query = ctx.field("purpose").strip() or None, ctx.field("query").strip()
    offset, untrusted = ctx.number("offset"), ctx.is_ticked("untrusted")
    reader = ctx.memory.admit(ctx.grant, user=ctx.name("user"), purpose=purpose, include_untrusted=untrusted)
    # Reading as a stranger would store their name.
    if reader.user not in (names := users_named_like(ctx.memory, reader)):
        return ctx.render("search", found=None, reader=reader, similar_names=names)
    chat, shown = ctx.conversation(reader), {"offset": offset, "reader": reader}
    if query:
        hits = chat.search(query, PAGE_SIZE, offset=offset, include_untrusted=untrusted)
        return ctx.render("search", found=hits, rows=[(hit.record, hit.score) for hit in hits], **shown)
    records = chat.list(limit=PAGE_SIZE, offset=offset, newest_first=True, include_untrusted=untrusted)
    return ctx.render("search", found=records, rows=[(record, None) for record in records], **shown)


def show_record(ctx: PageContext) -> Response:
    return _lineage(ctx, ctx.id)


def find_record(ctx: PageContext) -> Response:
    # No redirect: whatever was typed would reach a URL.
    return _lineage(ctx, ctx.field("id").strip())


def preview_quarantine(ctx: PageContext) -> Response:
    return ctx.render("quarantine", id=ctx.id, lineage=ctx.admin.lineage(ctx.id))


def quarantine(ctx: PageContext) -> Response:
    cascade = not ctx.is_ticked("alone")
    ctx.admin.quarantine(ctx.id, ctx.field("reason").strip() or None, cascade=cascade)
    return ctx.redirect(f"/records/{ctx.id}")


def release(ctx: PageContext) -> Response:
    ctx.admin.release(ctx.id)
    return ctx.redirect(f"/records/{ctx.id}")


def endorse(ctx: PageContext) -> Response:
    ctx.admin.endorse(ctx.id)
    return ctx.redirect(f"/records/{ctx.id}")


def _lineage(ctx: PageContext, id: str) -> Response:
    lineage = ctx.admin.lineage(id)
    return ctx.render(
        "record",
        id=id,
        lineage=lineage,
        graph=rendering.layout(id, lineage),
        box=(rendering.WIDTH, rendering.HEIGHT),
    )


def audit_log(ctx: PageContext) -> Response:
    return ctx.render("audit", events=_events(ctx), verification=None)


def verify_audit(ctx: PageContext) -> Response:
    verification = ctx.admin.verify()
    # A broken chain may not even be readable, and that must not hide the finding.
    events = _events(ctx) if verification.ok else []
    return ctx.render("audit", events=events, verification=verification)


def explain_event(ctx: PageContext) -> Response:
    return ctx.render("event", explanation=ctx.admin.explain(ctx.number("seq")))


def _events(ctx: PageContext) -> list[Event]:
    if not (before := ctx.number("before")):
        return ctx.admin.events(last=PAGE_SIZE)[::-1]
    events = ctx.admin.events(after=max(before - 1 - PAGE_SIZE, 0), limit=PAGE_SIZE)
    return [event for event in reversed(events) if event.seq < before]


def erasure_form(ctx: PageContext) -> Response:
    return ctx.render("erasure", receipts=ctx.admin.receipts()[::-1], offset=ctx.number("offset"))


def plan_erasure(ctx: PageContext) -> Response:
    selector: dict[str, Any] = {name: ctx.name(name) for name in _SELECTORS}
    selector["ids"] = ctx.field("ids").replace(",", " ").split() or None
    selector["metadata"] = selector["metadata"] and _filter(selector["metadata"])
    selector |= {name: ctx.is_ticked(name) for name in ("include_lineage", "several_people")}
    planned = ctx.admin.plan_erasure(**selector)
    return ctx.render("plan", plan=planned, selectors=_SELECTORS)


def erase(ctx: PageContext) -> Response:
    if not ctx.is_ticked("sure"):
        raise InvalidInput("Nothing was erased. Tick the box that says it cannot be undone.")
    # One key for each plan, so a second submit gets the first one's receipt.
    erased = ctx.admin.erase(ctx.id, idempotency_key=f"console-{ctx.id}")
    return ctx.redirect(f"/erasure/{erased.plan}")


def forget_chroma(ctx: PageContext) -> Response:
    ctx.admin.forget_chroma(ctx.field("chroma"))
    return ctx.redirect(f"/erasure/{_receipt(ctx).plan}")


def show_receipt(ctx: PageContext) -> Response:
    return ctx.render("receipt", receipt=_receipt(ctx))


def download_receipt(ctx: PageContext) -> Response:
    found = _receipt(ctx)
    headers = {"Content-Disposition": f'attachment; filename="receipt-{found.plan}.json"'}
    return Response(json.dumps(found.document, indent=2) + "\n", 200, headers, "application/json")


def _filter(typed: str) -> dict[str, Any]:
    with suppress(ValueError, RecursionError):
        # JSON's null would mean no filter, and so widen the plan.
        if isinstance(parsed := json.loads(typed.removeprefix("\ufeff")), dict):
            return parsed
    raise InvalidInput('metadata must be a JSON object, such as {"order": 4821}.')


def _receipt(ctx: PageContext) -> Receipt:
    for each in ctx.admin.receipts():
        if each.plan == ctx.id:
            return each
    raise NotFound("This tenant has no receipt for that plan.")


def show_policy(ctx: PageContext) -> Response:
    policy = ctx.admin.policy()
    sources = dict.fromkeys([*policy.sources.levels, *_SOURCES])
    return ctx.render(
        "policy",
        policy=policy,
        levels={
            level: [name for name in sources if policy.trust_in_origin(name) is level] for level in Trust
        },
        actions={name: policy.action_rule(name) for name in (*policy.actions, *_ACTIONS)},
        toml=_toml(policy),
    )


def check_policy(ctx: PageContext) -> Response:
    current, typed = _toml(ctx.admin.policy()), _toml(_typed_policy(ctx))
    changes = list(unified_diff(current.splitlines(), typed.splitlines(), lineterm=""))[2:]
    return ctx.render("policy_check", toml=typed, changes=changes, checked=_typed_policy(ctx).hash)


def set_policy(ctx: PageContext) -> Response:
    if ctx.field("checked") not in ("", _typed_policy(ctx).hash):
        return check_policy(ctx)
    ctx.admin.set_policy(_typed_policy(ctx))
    return ctx.redirect("/policy?changed")


def remove_policy(ctx: PageContext) -> Response:
    ctx.admin.set_policy(None)
    return ctx.redirect("/policy?changed")


def _typed_policy(ctx: PageContext) -> Policy:
    # An empty policy is a real one, so a form that lacks the field must not pass for it.
    if "toml" not in ctx.form:
        raise PolicyError("The form has no policy in it.")
    try:
        settings = tomllib.loads(ctx.field("toml").removeprefix("\ufeff"))
    except (ValueError, RecursionError) as error:
        raise PolicyError(f"The policy is not valid TOML: {error}.") from None
    return load_policy(settings)


def _toml(policy: Policy) -> str:
    """The policy as TOML, with invisible characters as escapes that read back the same."""
    settings = policy.model_dump(mode="json", exclude_defaults=True)
    return spell_out_invisible(tomli_w.dumps(settings), "\\U{:08X}".format, keep="\n")
