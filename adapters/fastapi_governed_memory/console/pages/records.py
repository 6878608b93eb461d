"""Support's and an operator's work: what a user's memory holds, where a record spread, and quarantine."""

from collections import defaultdict
from typing import NamedTuple

from starlette.responses import Response

from fastapi_governed_memory.console.context import PAGE_SIZE, PageContext
from governed_memory import Conflict, Principal, Record
from governed_memory.adapting import users_named_like
from governed_memory.types import Lineage

# Whether an edge's source and target are conversations. One may be named like a record's id.
_ENDS = {"read": (False, True), "write": (True, False), "parent": (False, False), "share": (True, True)}
_Name = tuple[bool, str]


class Step(NamedTuple):
    """One line of a lineage's tree. `record` is None for a conversation, or a record that was destroyed."""

    depth: int
    kind: str
    id: str
    is_conversation: bool
    record: Record | None


def listing(ctx: PageContext) -> Response:
    user, audience = ctx.name("user"), ctx.text("audience")
    if not (user or audience):
        return ctx.render("records")
    found = ctx.admin.records(
        user=user,
        audience=audience,
        purpose=ctx.text("purpose"),
        containing=ctx.text("words"),
        withheld=ctx.is_ticked("withheld"),
        limit=PAGE_SIZE,
        offset=ctx.number("offset"),
    )
    names = users_named_like(ctx.memory, Principal(user, tenant=ctx.grant.tenant)) if user else []
    return ctx.render("records", found=found, stranger=bool(user) and user not in names, similar_names=names)


def recall(ctx: PageContext) -> Response:
    """A real read, as the user's agent would make it. It needs a key for that user, and no role."""
    if not ctx.fields(("user", "purpose", "query")):
        return ctx.render("search")
    query, offset, untrusted = ctx.text("query"), ctx.number("offset"), ctx.is_ticked("untrusted")
    reader = ctx.memory.admit(
        ctx.grant, user=ctx.name("user"), purpose=ctx.text("purpose"), include_untrusted=untrusted
    )
    # Reading as a stranger would store their name.
    if reader.user not in (names := users_named_like(ctx.memory, reader)):
        return ctx.render("search", reader=reader, similar_names=names)
    chat = ctx.conversation(reader)
    if query:
        hits = chat.search(query, PAGE_SIZE, offset=offset, include_untrusted=untrusted)
        return ctx.render("search", reader=reader, found=hits, rows=[(hit.record, hit.score) for hit in hits])
    records = chat.list(limit=PAGE_SIZE, offset=offset, newest_first=True, include_untrusted=untrusted)
    return ctx.render("search", reader=reader, found=records, rows=[(record, None) for record in records])


def quarantines(ctx: PageContext) -> Response:
    return ctx.render(
        "quarantines", found=ctx.admin.quarantines(limit=PAGE_SIZE, offset=ctx.number("offset"))
    )


def find(ctx: PageContext) -> Response:
    # Looked up first, or whatever was typed would reach a URL.
    ctx.admin.lineage(id := ctx.field("id").strip())
    return ctx.redirect(f"/records/{id}")


def show(ctx: PageContext) -> Response:
    lineage = ctx.admin.lineage(ctx.id)
    return ctx.render("record", id=ctx.id, lineage=lineage, steps=tree(ctx.id, lineage))


def tree(root: str, lineage: Lineage) -> list[Step]:
    """Everything that the record reached, each once, under the nearest step that passed the text to it."""
    onward: dict[_Name, dict[_Name, str]] = defaultdict(dict)
    for kind, source, target in lineage.edges:
        onward[_ENDS[kind][0], source][_ENDS[kind][1], target] = kind
    children: dict[_Name, list[_Name]] = {(False, root): []}
    for name in (nearest_first := [*children]):
        children[name] = [each for each in onward[name] if each not in children]
        children |= {each: [] for each in children[name]}
        nearest_first += children[name]
    records, steps = {record.id: record for record in lineage.descendants}, []
    pending = [(-1, "", (False, root))]
    while pending:
        depth, kind, name = pending.pop()
        steps.append(Step(depth, kind, name[1], name[0], None if name[0] else records.get(name[1])))
        # Most readers write nothing, so those that passed the text on come first.
        in_order = sorted(children[name], key=lambda each: not children[each])
        pending += [(depth + 1, onward[name][each], each) for each in reversed(in_order)]
    return steps[1:]


def preview_quarantine(ctx: PageContext) -> Response:
    return ctx.render("quarantine", id=ctx.id, lineage=ctx.admin.lineage(ctx.id))


def quarantine(ctx: PageContext) -> Response:
    ctx.admin.quarantine(ctx.id, ctx.text("reason"), cascade=not ctx.is_ticked("alone"))
    return ctx.redirect(f"/records/{ctx.id}")


def release(ctx: PageContext) -> Response:
    own = (each for each in ctx.admin.lineage(ctx.id).quarantines if each.id == ctx.id)
    if any(len(each.notes) > ctx.number("reasons") for each in own):
        alert = "It was quarantined again after that page was shown. A release lifts every reason below."
        return ctx.redirect(f"/records/{ctx.id}", alert=alert)
    try:
        ctx.admin.release(ctx.id)
    except Conflict:
        # If nothing holds it, it was released already, as by a double click.
        if ctx.admin.lineage(ctx.id).quarantines:
            raise
    return ctx.redirect(f"/records/{ctx.id}", notice="The quarantine that began here is released.")


def endorse(ctx: PageContext) -> Response:
    ctx.admin.endorse(ctx.id)
    return ctx.redirect(f"/records/{ctx.id}", notice="This version is endorsed, and counts as trusted.")
