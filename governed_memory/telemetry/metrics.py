"""Decisions, latency, open reviews and index lag. No attribute names a tenant, a user or a tool."""

import logging
import threading
from collections.abc import Callable, Collection, Iterator, Sequence
from functools import cache, partial
from weakref import WeakValueDictionary

from opentelemetry import metrics
from opentelemetry.metrics import CallbackOptions, MeterProvider, Observation

from governed_memory.errors import GovernedMemoryError
from governed_memory.index.hybrid import HybridIndex
from governed_memory.ledger.forks import PerProcess
from governed_memory.ledger.ledger import Ledger
from governed_memory.telemetry.attributes import PREFIX, Event, decisions_in

logger = logging.getLogger("governed_memory")

_SECONDS = (0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0)
_CLOSE_WAIT_SECONDS = 5
_DECISION_FIELDS = {name: PREFIX + name for name in ("verdict", "rule", "would")}


class Instruments:
    def __init__(self, provider: MeterProvider | None) -> None:
        meter = metrics.get_meter("governed_memory", meter_provider=provider)
        self._decisions = meter.create_counter(PREFIX + "decisions", "{decision}", "Gate decisions.")
        self._duration = meter.create_histogram(
            PREFIX + "operation.duration",
            "s",
            "How long operations take.",
            explicit_bucket_boundaries_advisory=_SECONDS,
        )
        # An SDK keeps only the first callback of a gauge, so each must speak for all its provider's memories.
        meter.create_observable_gauge(
            PREFIX + "reviews.open",
            [partial(_observe, provider, _open_reviews)],
            "{review}",
            "Held changes and actions that wait for a person.",
        )
        meter.create_observable_gauge(
            PREFIX + "index.lag",
            [partial(_observe, provider, _index_lag)],
            "{record}",
            "Records that Chroma has yet to copy.",
        )

    def record(self, operation: str, seconds: float, events: Sequence[Event], error: type | None) -> None:
        about = {PREFIX + "operation": operation}
        self._duration.record(seconds, {**about, "error.type": error.__name__} if error else about)
        for decision, count in decisions_in(events):
            outcome = {key: decision[name] for name, key in _DECISION_FIELDS.items() if name in decision}
            self._decisions.add(count, about | outcome)


def instruments_of(provider: MeterProvider | None) -> Instruments:
    return _global_instruments() if provider is None else Instruments(provider)


@cache
def _global_instruments() -> Instruments:
    # Until an SDK is set, the API keeps every meter that it hands out.
    return Instruments(None)


class Gauged:
    """An open memory, as the gauges see it. They hold it weakly."""

    def __init__(self, provider: MeterProvider | None, ledger: Ledger, index: HybridIndex) -> None:
        self.provider = provider
        self.index = index
        self._ledger = ledger
        self._reading = PerProcess(threading.Lock)
        _open[id(self)] = self

    def open_reviews(self) -> list[str]:
        with self._reading.get():
            if id(self) not in _open:
                return []
            with self._ledger.snapshot("") as snapshot:
                return snapshot.reviews.open_in_all_tenants()

    def close(self) -> None:
        """Stop reporting, and wait for a gauge that is being read, since the ledger is about to close."""
        _open.pop(id(self), None)
        # A forked child may have inherited the lock without the thread that holds it.
        if self._reading.get().acquire(timeout=_CLOSE_WAIT_SECONDS):
            self._reading.get().release()


_open: WeakValueDictionary[int, Gauged] = WeakValueDictionary()


def _observe(
    provider: MeterProvider | None, measure: Callable[[Collection[Gauged]], int], _: CallbackOptions
) -> Iterator[Observation]:
    default = metrics.get_meter_provider()
    # valuerefs() is one atomic copy, so memories may open and close meanwhile.
    alive = filter(None, (reference() for reference in _open.valuerefs()))
    memories = [each for each in alive if (each.provider or default) is (provider or default)]
    if memories:
        try:
            yield Observation(measure(memories))
        except GovernedMemoryError as error:
            logger.warning("A gauge was not read (%s), and has no value this time.", type(error).__name__)


def _open_reviews(memories: Collection[Gauged]) -> int:
    # By id, since several memories may have one ledger open.
    return len({review for memory in memories for review in memory.open_reviews()})


def _index_lag(memories: Collection[Gauged]) -> int:
    return sum(memory.index.lag() for memory in memories)
