"""A memory must never just seem to vanish: each cause is logged, once, with what would change it."""

import logging
import threading
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from datetime import datetime

from cachetools import LRUCache

from governed_memory.kernel.decisions import Decision
from governed_memory.ledger.forks import PerProcess

logger = logging.getLogger("governed_memory")

_listener: ContextVar[Callable[[Decision], None] | None] = ContextVar("notice_listener", default=None)


@contextmanager
def listening(listener: Callable[[Decision], None]) -> Iterator[None]:
    """Give `listener` the decision behind each notice in this context, including those not logged again."""
    token = _listener.set(listener)
    try:
        yield
    finally:
        _listener.reset(token)


def _spell_out_unprintable(record: logging.LogRecord) -> bool:
    """A model chooses a tool's name, and control or bidi characters in it would act on a terminal."""
    message = record.getMessage()
    shown = "".join(each if each.isprintable() or each == "\n" else ascii(each)[1:-1] for each in message)
    if shown != message:
        record.msg, record.args = shown, ()
    return True


class Notices:
    def __init__(self) -> None:
        # The adapters use this logger too. Adding the filter again does nothing.
        logger.addFilter(_spell_out_unprintable)
        self._told: LRUCache[object, bool] = LRUCache(maxsize=4_096)
        self._lock = PerProcess(threading.Lock)

    def tell(self, tenant: str, notices: Iterable[tuple[str, Decision]]) -> None:
        """Those of one call, each with what met the decision."""
        by_cause: defaultdict[object, list[tuple[str, Decision]]] = defaultdict(list)
        for what, decision in notices:
            if listener := _listener.get():
                listener(decision)
            cause = (tenant, decision.verdict, decision.rule, decision.reason, decision.remedy)
            by_cause[cause].append((what, decision))
        for key, met in by_cause.items():
            if self._is_news(key):
                what, decision = met[0]
                times = f" ({len(met):,} times in this call)" if len(met) > 1 else ""
                logger.warning("%s%s: %s", what, times, decision)

    def tell_of_clock(self, tenant: str, chain_time: datetime) -> None:
        if self._is_news((tenant, chain_time)):
            logger.warning(
                "The clock is behind the last audit event, so this tenant's time stands at %s. Correct the "
                "clock. If it is right, and an earlier one ran ahead, call admin.accept_clock().",
                chain_time.isoformat(timespec="seconds"),
            )

    def _is_news(self, key: object) -> bool:
        with self._lock.get():
            is_news = not self._told.get(key)
            self._told[key] = True
        return is_news
