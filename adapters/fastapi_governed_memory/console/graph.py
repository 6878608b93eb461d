"""Lays a lineage out from the top down, for the SVG template."""

from collections import defaultdict
from dataclasses import dataclass

from governed_memory import Record
from governed_memory.types import Lineage

MOST_ROWS, MOST_COLUMNS = 9, 4
WIDTH, HEIGHT = 200, 58
_ACROSS, _DOWN, _MARGIN = 216, 104, 8
# Whether the source and the target are conversations. One may be named like a record's id.
_ENDS = {"read": (False, True), "write": (True, False), "parent": (False, False), "share": (True, True)}

_Name = tuple[bool, str]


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
