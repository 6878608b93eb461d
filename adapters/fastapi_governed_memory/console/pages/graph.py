"""The people and things around one name, as one user's agent would find them."""

from typing import NamedTuple

from starlette.responses import Response

from fastapi_governed_memory.console.context import PAGE_SIZE, PageContext
from governed_memory.adapting import users_named_like
from governed_memory.types import Graph

_DRAWN = 16
_ROW = 44


class Spoke(NamedTuple):
    """A name beside the centre. `side` is -1 or 1, and `points` says whether its relation leads outwards."""

    name: str
    side: int
    y: int
    label: str
    points: bool | None


def show(ctx: PageContext) -> Response:
    """A real read, like a recall, so nothing that is withheld from the user is drawn."""
    if not ctx.fields(("user", "purpose", "entity")):
        return ctx.render("graph")
    reader = ctx.memory.admit(ctx.grant, user=ctx.name("user"), purpose=ctx.text("purpose"))
    # Reading as a stranger would store their name.
    if reader.user not in (names := users_named_like(ctx.memory, reader)):
        return ctx.render("graph", reader=reader, similar_names=names)
    entity = ctx.text("entity") or reader.user
    graph = ctx.conversation(reader).related(entity, limit=PAGE_SIZE)
    others = [name for name in graph.entities if name.casefold() != entity.casefold()]
    others.sort(key=lambda name: -len(graph.entities[name]))
    drawn, rest = others[:_DRAWN], others[_DRAWN:]
    spokes = [
        Spoke(name, 1 - 2 * (at % 2), _ROW * (at // 2) + _ROW // 2, *_link(graph, entity, name))
        for at, name in enumerate(drawn)
    ]
    height = _ROW * max((len(drawn) + 1) // 2, 1)
    return ctx.render(
        "graph", reader=reader, entity=entity, graph=graph, spokes=spokes, rest=rest, height=height
    )


def _link(graph: Graph, entity: str, other: str) -> tuple[str, bool | None]:
    """The newest relation between the two or, with none, how many records name both."""
    for subject, predicate, object, _ in graph.relations:
        if {subject.casefold(), object.casefold()} == {entity.casefold(), other.casefold()}:
            return predicate, object == other
    count = len(graph.entities[other])
    return f"{count} record{'s' * (count > 1)}", None
