"""The gauges, which read every open memory of their provider when they are collected."""

import logging
import threading
import time
from collections.abc import Callable, Collection, Iterator
from functools import partial
from weakref import WeakValueDictionary

from opentelemetry import metrics
from opentelemetry.metrics import CallbackOptions, Meter, MeterProvider, Observation

from governed_memory.errors import GovernedMemoryError
from governed_memory.index.hybrid import HybridIndex
from governed_memory.ledger.forks import PerProcess
from governed_memory.ledger.ledger import Ledger
from governed_memory.ledger.sql import time_of
from governed_memory.ledger.transaction import Transaction
from governed_memory.telemetry.attributes import PREFIX

logger = logging.getLogger("governed_memory")
_CLOSE_WAIT_SECONDS = 5
_Query = Callable[[Transaction], list[str]]


class GaugedMemory:
    """An open memory, as the gauges see it. They hold it weakly."""

    def __init__(self, provider: MeterProvider | None, ledger: Ledger, index: HybridIndex) -> None:
        self.provider = provider
        self.index = index
        self._ledger = ledger
        self._reading = PerProcess(threading.Lock)
        _open[id(self)] = self

    def ids(self, query: _Query) -> list[str]:
        with self._reading.get():
            if id(self) not in _open:
                return []
            with self._ledger.snapshot("") as snapshot:
                return query(snapshot)

    def close(self) -> None:
        """Stop reporting, and wait for a gauge that is being read, since the ledger is about to close."""
        _open.pop(id(self), None)
        # A forked child may have inherited the lock without the thread that holds it.
        if self._reading.get().acquire(timeout=_CLOSE_WAIT_SECONDS):
            self._reading.get().release()


_open: WeakValueDictionary[int, GaugedMemory] = WeakValueDictionary()
_Memories = Collection[GaugedMemory]


def create_gauges(meter: Meter, provider: MeterProvider | None) -> None:
    gauges: list[tuple[str, Callable[[_Memories], int], str, str]] = [
        ("reviews.open", _open_reviews, "{review}", "Held changes and actions that wait for a person."),
        ("reviews.oldest", _oldest_review, "s", "How long the oldest open review has waited."),
        ("webhooks.oldest", _oldest_webhook, "s", "How long the oldest undelivered webhook has waited."),
        ("index.lag", _index_lag, "{record}", "Records that Chroma has yet to copy."),
    ]
    # An SDK keeps only the first callback of a gauge, so each must speak for all its provider's memories.
    for name, measure, unit, meaning in gauges:
        meter.create_observable_gauge(PREFIX + name, [partial(_observe, provider, measure)], unit, meaning)


def _observe(
    provider: MeterProvider | None, measure: Callable[[_Memories], int], _: CallbackOptions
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


def _ids(memories: _Memories, query: _Query) -> set[str]:
    """A set, since several memories may have one ledger open."""
    return {id for memory in memories for id in memory.ids(query)}


def _seconds_since_first(ids: Collection[str]) -> int:
    return max(0, int(time.time()) - min(map(time_of, ids))) if ids else 0


def _open_reviews(memories: _Memories) -> int:
    return len(_ids(memories, lambda ledger: ledger.reviews.open_in_all_tenants()))


def _oldest_review(memories: _Memories) -> int:
    return _seconds_since_first(_ids(memories, lambda ledger: ledger.reviews.open_in_all_tenants()))


def _oldest_webhook(memories: _Memories) -> int:
    return _seconds_since_first(_ids(memories, lambda ledger: ledger.outbox.oldest_in_all_tenants()))


def _index_lag(memories: _Memories) -> int:
    return sum(memory.index.lag() for memory in memories)
