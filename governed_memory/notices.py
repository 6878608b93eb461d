"""A memory must never just seem to vanish: each cause is logged, once, with what would change it."""

import logging
import threading

from cachetools import LRUCache

from governed_memory.kernel.decisions import Decision
from governed_memory.ledger.forks import PerProcess

logger = logging.getLogger("governed_memory")


class Notices:
    def __init__(self) -> None:
        self._told: LRUCache[object, bool] = LRUCache(maxsize=4_096)
        self._lock = PerProcess(threading.Lock)

    def tell(self, tenant: str, what: str, decision: Decision) -> None:
        cause = (tenant, decision.verdict, decision.rule, decision.reason, decision.remedy)
        with self._lock.get():
            is_news = not self._told.get(cause)
            self._told[cause] = True
        if is_news:
            logger.warning("%s: %s", what, decision)
