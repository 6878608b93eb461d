"""The memory as one user sees it, for one purpose."""

from starlette.responses import Response

from fastapi_governed_memory.console.visits import PAGE, Visit
from governed_memory.adapting import users_named_like


def blank(visit: Visit) -> Response:
    return visit.page("search", found=None)


def search(visit: Visit) -> Response:
    purpose, query = visit.field("purpose").strip() or None, visit.field("query").strip()
    offset, untrusted = visit.number("offset"), visit.is_ticked("untrusted")
    reader = visit.memory.admit(
        visit.grant, user=visit.name("user"), purpose=purpose, include_untrusted=untrusted
    )
    # Reading as a stranger would store their name.
    if reader.user not in (names := users_named_like(visit.memory, reader)):
        return visit.page("search", found=None, reader=reader, similar_names=names)
    chat, shown = visit.conversation(reader), {"offset": offset, "reader": reader}
    if query:
        hits = chat.search(query, PAGE, offset=offset, include_untrusted=untrusted)
        return visit.page("search", found=hits, rows=[(hit.record, hit.score) for hit in hits], **shown)
    records = chat.list(limit=PAGE, offset=offset, newest_first=True, include_untrusted=untrusted)
    return visit.page("search", found=records, rows=[(record, None) for record in records], **shown)
