"""Rendering the console's pages, and laying out the graph of a record's lineage."""

import json
import re
import unicodedata
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from datetime import UTC, datetime
from difflib import SequenceMatcher
from functools import cache
from urllib.parse import quote

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup, escape
from starlette.requests import Request
from starlette.responses import HTMLResponse, RedirectResponse, Response

from governed_memory import Record
from governed_memory.types import Lineage

MOST_ROWS, MOST_COLUMNS = 9, 4
WIDTH, HEIGHT = 200, 58
_ACROSS, _DOWN, _MARGIN = 216, 104, 8
# Whether the source and the target are conversations. One may be named like a record's id.
_ENDS = {"read": (False, True), "write": (True, False), "parent": (False, False), "share": (True, True)}
_Name = tuple[bool, str]
_UNSEEN = frozenset({"Cc", "Cf", "Cs", "Zl", "Zp"})
# Letters and marks by category, yet drawn as nothing. U+FE0F is left out, since so many emoji have it.
_BLANK = re.compile(
    "[\u034f\u115f\u1160\u17b4\u17b5\u180b-\u180f\u2800\u3164\ufe00-\ufe0e\uffa0\U000e0000-\U000e0fff]"
)
_WORDS = re.compile(r"\S+\s*|\s+")
# Comparing is quadratic at worst.
_MOST_COMPARED = 2_000


@dataclass(frozen=True)
class Node:
    """`record` is None for a conversation, and for a record that has been destroyed."""

    id: str
    is_conversation: bool
    record: Record | None
    x: int
    y: int


@dataclass(frozen=True)
class Arrow:
    kind: str
    path: str
    label_at: tuple[int, int]


@dataclass(frozen=True)
class Graph:
    nodes: list[Node]
    arrows: list[Arrow]
    left_out: int
    width: int
    height: int


def layout(root: str, lineage: Lineage) -> Graph:
    """Place each step of a lineage in a row, aligned left for phones. A large one is cut short."""
    onward: dict[_Name, dict[_Name, str]] = defaultdict(dict)
    for kind, source, target in lineage.edges:
        onward[_ENDS[kind][0], source][_ENDS[kind][1], target] = kind
    rows = _rows((False, root), onward)
    records = {record.id: record for record in (lineage.record, *lineage.descendants) if record}
    columns = max(map(len, rows))
    nodes = {
        (is_conversation, id): Node(
            id,
            is_conversation,
            None if is_conversation else records.get(id),
            _MARGIN + column * _ACROSS,
            _MARGIN + depth * _DOWN,
        )
        for depth, row in enumerate(rows)
        for column, (is_conversation, id) in enumerate(row)
    }
    arrows = [
        _arrow(kind, node, nodes[target])
        for name, node in nodes.items()
        for target, kind in onward[name].items()
        if target in nodes and nodes[target].y > node.y
    ]
    everything = {(False, id) for id in records} | {(True, id) for id in lineage.conversations}
    return Graph(
        list(nodes.values()),
        arrows,
        len(everything - nodes.keys()),
        2 * _MARGIN + (columns - 1) * _ACROSS + WIDTH,
        2 * _MARGIN + (len(rows) - 1) * _DOWN + HEIGHT,
    )


def _rows(root: _Name, onward: dict[_Name, dict[_Name, str]]) -> list[list[_Name]]:
    rows, placed = [[root]], {root}
    while len(rows) < MOST_ROWS:
        reached = list(
            dict.fromkeys(each for name in rows[-1] for each in onward[name] if each not in placed)
        )
        if not reached:
            break
        # Most readers write nothing, and must not crowd out those that passed the text on.
        chosen = set(sorted(reached, key=lambda name: not onward[name])[:MOST_COLUMNS])
        rows.append([name for name in reached if name in chosen])
        placed |= chosen
    return rows


def _arrow(kind: str, source: Node, target: Node) -> Arrow:
    x, y, to_x, to_y = source.x + WIDTH // 2, source.y + HEIGHT, target.x + WIDTH // 2, target.y - 2
    path = f"M{x} {y}C{x} {y + 26} {to_x} {y + 2} {to_x} {y + 28}V{to_y}"
    return Arrow(kind, path, (to_x + 9, to_y - 5))


def spell_out_invisible(text: str, spelling: Callable[[int], str], *, keep: str = "") -> str:
    """Replace each control, bidi and invisible character, which could hide or reorder stored text."""
    unseen = (each for each in set(text) if unicodedata.category(each) in _UNSEEN or _BLANK.match(each))
    return text.translate({ord(each): spelling(ord(each)) for each in unseen if each not in keep})


def visible(value: object) -> object:
    """Spell out invisible characters. Jinja applies this to every expression, so none is missed."""
    return value if isinstance(value, Markup) else spell_out_invisible(str(value), "[U+{:04X}]".format)


def passage(text: str) -> Markup:
    """Text as HTML, with its lines and tabs. Invisible characters become marks, which it cannot fake."""
    escaped = str(escape(text.replace("\r\n", "\n")))
    return Markup(spell_out_invisible(escaped, '<mark class="unseen">U+{:04X}</mark>'.format, keep="\n\t"))


def compared(old: str, new: str) -> tuple[Markup, Markup]:
    """Both passages, with the words that differ marked."""
    if max(len(old), len(new)) > _MOST_COMPARED:
        return passage(old), passage(new)
    before, after = _WORDS.findall(old), _WORDS.findall(new)
    left, right = Markup(), Markup()
    for change, start, end, new_start, new_end in SequenceMatcher(None, before, after).get_opcodes():
        gone, come = passage("".join(before[start:end])), passage("".join(after[new_start:new_end]))
        left += Markup("<del>{}</del>").format(gone) if gone and change != "equal" else gone
        right += Markup("<ins>{}</ins>").format(come) if come and change != "equal" else come
    return left, right


def clipped(text: str, length: int) -> str:
    return text if len(text) <= length else text[: length - 1] + "…"


def pretty(value: object) -> str:
    return json.dumps(value, ensure_ascii=False, indent=2)


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def mount_prefix(request: Request) -> str:
    """The prefix that the console is mounted under."""
    return quote(request.scope.get("root_path", "").rstrip("/"))


def render(request: Request, template: str, status: int = 200, /, **values: object) -> Response:
    page = _templates().get_template(f"{template}.html")
    return HTMLResponse(
        page.render({"base": mount_prefix(request), "ctx": None, "error": None} | values), status
    )


def redirect(request: Request, path: str) -> Response:
    return RedirectResponse(mount_prefix(request) + path, 303)


@cache
def _templates() -> Environment:
    templates = Environment(
        loader=PackageLoader(__package__),
        autoescape=True,
        finalize=visible,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        auto_reload=False,
    )
    for each in (passage, compared, clipped, pretty, counted):
        templates.filters[each.__name__] = each
    templates.filters["moment"] = _moment
    return templates


def _moment(time: datetime) -> str:
    return f"{time.astimezone(UTC):%Y-%m-%d %H:%M:%S} UTC"
