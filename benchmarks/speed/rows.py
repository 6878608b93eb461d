"""Results, as Markdown and as a chart."""

from typing import NamedTuple

import numpy as np


class Row(NamedTuple):
    """Two contenders' times in milliseconds. `goal` is how many times as fast ours should be."""

    work: str
    ours: str
    our_times: list[float]
    peer: str
    peer_times: list[float]
    goal: float | None = None

    @property
    def speed(self):
        return np.median(self.peer_times) / np.median(self.our_times)

    def __str__(self):
        goal = "" if self.goal is None else f"{_ratio(self.goal)}: {_verdict(self.speed >= self.goal)}"
        times = [f"{name}: {_spread(times)}" for name, times in (self[1:3], self[3:5])]
        return f"| {self.work} | {' | '.join(times)} | {_ratio(self.speed)} | {goal} |"


class Figure(NamedTuple):
    what: str
    value: float
    at_least: float = 0
    at_most: float = np.inf

    def __str__(self):
        verdict = _verdict(self.at_least <= self.value <= self.at_most)
        return f"| {self.what} | {self.value:.3f} | | | {self.at_least or self.at_most}: {verdict} |"


HEADER = "| Work | Ours, p50 / p95 in ms | Beside | Ratio of p50s | Goal |\n|---|---|---|---|---|"


def compared(work, times, ours, peer, goal=None):
    return Row(work, ours, times[ours], peer, times[peer], goal)


def draw(rows, path):
    from matplotlib.figure import Figure as Canvas

    canvas = Canvas(figsize=(9.5, 0.52 * len(rows) + 1), layout="constrained")
    axes = canvas.subplots()
    for offset, colour, label, side in (
        (-0.2, "#0b7285", "governed-memory", 1),
        (0.2, "#adb5bd", "ungoverned", 3),
    ):
        medians = [np.median(row[side + 1]) for row in rows]
        bars = axes.barh(np.arange(len(rows)) + offset, medians, 0.38, color=colour, label=label)
        axes.bar_label(
            bars,
            [f"{_time(ms)}  {row[side]}" for ms, row in zip(medians, rows, strict=True)],
            padding=3,
            size=8,
        )
    axes.set_yticks(range(len(rows)), [row.work for row in rows], size=9)
    axes.set(
        xscale="log",
        xlim=(1, axes.get_xlim()[1] * 8),
        xlabel="Median time in ms, log scale; shorter is faster",
    )
    axes.invert_yaxis()
    axes.spines[["top", "right"]].set_visible(False)
    canvas.legend(loc="outside upper right", ncols=2, frameon=False)
    canvas.savefig(path, dpi=110)


def _spread(times):
    return " / ".join(map(_time, np.percentile(times, [50, 95] if len(times) > 1 else [50])))


def _time(milliseconds):
    return f"{milliseconds:,.{1 if milliseconds < 100 else 0}f}"


def _ratio(speed):
    return f"{speed:.3g}x as fast" if speed >= 1 else f"{1 / speed:.3g}x as long"


def _verdict(is_met):
    return "met" if is_met else "**missed**"
