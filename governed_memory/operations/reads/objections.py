"""What the read gate said against records in one read, and how that goes on the audit chain."""

from collections import Counter, defaultdict
from collections.abc import Mapping
from typing import Any

from governed_memory.kernel.decisions import Decision
from governed_memory.kernel.labels import Standing
from governed_memory.results import Results


class Objections:
    """Counted for each space, so that a report can tell one record met often from many records."""

    def __init__(self) -> None:
        self.totals: Counter[Decision] = Counter()
        self._by_audience: Counter[tuple[str | None, Decision]] = Counter()
        self._origins: defaultdict[Decision, set[str]] = defaultdict(set)

    def judged(self, standing: Standing, decision: Decision) -> None:
        self._origins[decision] |= standing.label.origins | standing.inherited.origins

    def count(self, audience: str | None, counts: Mapping[Decision, int]) -> None:
        for decision, count in counts.items():
            self.totals[decision] += count
            self._by_audience[audience, decision] += count

    def for_the_chain(self) -> dict[str, Any]:
        counted: Results[None] = Results((), self.totals)
        return {
            "withheld": {rule.value: count for rule, count in counted.withheld.items()},
            "would_withhold": {rule.value: count for rule, count in counted.would_withhold.items()},
            "objections": [self._entry(*case, count) for case, count in self._by_audience.items()],
        }

    def _entry(self, audience: str | None, decision: Decision, count: int) -> dict[str, Any]:
        entry = {
            "audience": audience,
            "causes": [rule.value for rule in decision.causes],
            "count": count,
            "origins": sorted(self._origins[decision]),
            "would": decision.allowed,
        }
        return {name: value for name, value in entry.items() if value}
