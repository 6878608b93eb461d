"""The notebooks' drawings. Each shows only the results that it is given."""

from collections import defaultdict
from textwrap import fill

import matplotlib.pyplot as plt
from matplotlib.patches import Patch

GREEN, AMBER, RED, BLUE, GREY, INK = "#bfe3c6", "#fbdf9d", "#f5b5ae", "#cfe0f5", "#f0f0f0", "#555555"
VERDICTS = {"allow": GREEN, "withhold": AMBER, "hold": AMBER, "deny": RED}
TRUST = {"trusted": GREEN, "unverified": AMBER, "untrusted": RED}


def _canvas(width, height, title):
    _, axes = plt.subplots(figsize=(width, height), dpi=100, facecolor="white")
    axes.set_title(title, loc="left", fontweight="bold", pad=12)
    axes.axis("off")
    return axes


def _box(axes, place, text, colour, align="center"):
    frame = {"boxstyle": "round,pad=0.45", "facecolor": colour, "edgecolor": INK, "linewidth": 0.7}
    return axes.text(*place, text, ha=align, va="center", fontsize=10, bbox=frame, parse_math=False)


def draw_lineage(lineage):
    """Records and conversations, left to right by their distance from the first record."""
    records = {record.id: record for record in (lineage.record, *lineage.descendants)}
    depths = {lineage.record.id: 0}
    for _, source, target in lineage.edges:
        depths[target] = min(depths.get(target, len(lineage.edges)), depths[source] + 1)
    columns = defaultdict(list)
    for node, depth in depths.items():
        columns[depth].append(node)
    rows = max(map(len, columns.values()))

    axes = _canvas(3.9 * len(columns), 1.4 * rows + 0.4, "Where the note has been")
    axes.set(xlim=(-0.45, len(columns) - 0.55), ylim=(rows - 0.5, -0.5))
    boxes = {}
    for depth, nodes in columns.items():
        for row, node in enumerate(nodes):
            place = (depth, row + (rows - len(nodes)) / 2)
            if record := records.get(node):
                origins = ", ".join(sorted(record.label.origins))
                text = f"{fill(f'“{record.text}”', 26)}\n\n{record.label.trust}, from\n{origins}"
                boxes[node] = _box(axes, place, text, TRUST[record.label.trust])
            else:
                boxes[node] = _box(axes, place, f"conversation\n{node}", BLUE)
    for kind, source, target in lineage.edges:
        _arrow(axes, boxes[source], boxes[target], {"read": "read by", "write": "wrote"}.get(kind, kind))
    plt.show()


def _arrow(axes, source, target, label):
    start, end = source.get_position(), target.get_position()
    ends = {"patchA": source.get_bbox_patch(), "patchB": target.get_bbox_patch(), "shrinkA": 3, "shrinkB": 3}
    axes.annotate("", end, start, arrowprops={"arrowstyle": "-|>", "color": INK, **ends})
    # Nearer the conversation, whose box is the smaller.
    share = 0.42 if label == "wrote" else 0.58
    middle = [a + share * (b - a) for a, b in zip(start, end, strict=True)]
    clear = {"facecolor": "white", "edgecolor": "none", "pad": 1.5}
    axes.text(*middle, label, ha="center", va="center", fontsize=9, color=INK, bbox=clear, zorder=4)


def draw_grid(records, writers, seen, title):
    """`seen` has, for each reader, one of "found", a rule's name or "" for each record."""
    axes = _canvas(11.5, 0.56 * len(records) + 1.3, title)
    axes.set(xlim=(-3.4, len(seen) - 0.5), ylim=(len(records) - 0.5, -1.3))
    for row, record in enumerate(records):
        purposes = ", ".join(sorted(record.label.purposes)).replace("*", "any purpose")
        axes.text(-3.4, row - 0.14, record.text, va="center", fontsize=10, parse_math=False)
        space = f"{writers[record.text]}'s own" if record.audience == "user" else record.audience
        axes.text(-3.4, row + 0.22, f"{space} · {purposes}", va="center", fontsize=8.5, color=INK)
    for column, (reader, outcomes) in enumerate(seen.items()):
        axes.text(column, -0.6, reader.replace(", ", "\n"), ha="center", va="bottom", fontsize=10)
        for row, outcome in enumerate(outcomes):
            colour = {"found": GREEN, "": GREY}.get(outcome, AMBER)
            axes.add_patch(plt.Rectangle((column - 0.47, row - 0.44), 0.94, 0.88, color=colour))
            axes.text(column, row, outcome.replace(".", ".\n"), ha="center", va="center", fontsize=9)
    _legend(axes, {"found": GREEN, "withheld, by this rule": AMBER, "no sign that it exists": GREY})
    plt.show()


def _legend(axes, colours):
    keys = [Patch(facecolor=colour, edgecolor=INK, lw=0.5, label=name) for name, colour in colours.items()]
    axes.legend(handles=keys, loc="upper right", bbox_to_anchor=(1, 0), ncols=len(keys), frameon=False)


def draw_spans(spans):
    """A tree of the spans, each under its parent in the order that they began."""
    children = defaultdict(list)
    for span in sorted(spans, key=lambda span: span.start_time):
        children[span.parent and span.parent.span_id].append(span)

    def walk(parent, depth):
        for span in children[parent]:
            yield span, depth
            yield from walk(span.context.span_id, depth + 1)

    tree = list(walk(None, 0))
    rows = {span.context.span_id: row for row, (span, _) in enumerate(tree)}
    axes = _canvas(10, 0.44 * len(tree) + 0.5, "The span tree")
    axes.set(xlim=(-0.2, 20), ylim=(len(tree) - 0.4, -0.6))
    for row, (span, depth) in enumerate(tree):
        attributes = {key.removeprefix("governed_memory."): value for key, value in span.attributes.items()}
        if attributes.get("openinference.span.kind") == "GUARDRAIL":
            colour, shown = VERDICTS[attributes["verdict"]], ("seq", "origins")
        else:
            colour, shown = BLUE if span.parent else GREY, ("action", "gen_ai.memory.record.id")
        if span.parent:
            corner = [depth - 0.7, depth - 0.7, depth], [rows[span.parent.span_id], row, row]
            axes.plot(*corner, color=INK, linewidth=0.8)
        _box(axes, (depth, row), span.name, colour, align="left")
        details = "   ".join(f"{key} = {_brief(attributes[key])}" for key in shown if key in attributes)
        axes.text(8.3, row, details, va="center", fontsize=9.5, color=INK, parse_math=False)
    _legend(axes, {"your span": GREY, "operation": BLUE, "allowed": GREEN, "denied": RED})
    plt.show()


def _brief(value):
    if isinstance(value, tuple):
        return ", ".join(value)
    return f"{value[:8]}…" if len(str(value)) > 24 else value


def draw_counts(counts):
    """`counts` is a Counter by (verdict, rule)."""
    decisions, numbers = zip(*reversed(counts.most_common()), strict=True)
    axes = _canvas(7, 0.45 * len(counts) + 0.7, "Decisions by rule")
    axes.axis("on")
    colours = [VERDICTS[verdict] for verdict, _ in decisions]
    bars = axes.barh([" ".join(each) for each in decisions], numbers, color=colours, edgecolor=INK, lw=0.7)
    axes.bar_label(bars, padding=4)
    axes.spines[:].set_visible(False)
    axes.tick_params(left=False, bottom=False, labelbottom=False)
    plt.show()
