"""The limit on failed sign-ins, for every server."""

import hashlib
import math
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass

from cachetools import TTLCache

from governed_memory.errors import IdentityError, Throttled
from governed_memory.kernel.grants import Grant
from governed_memory.ledger.forks import PerProcess
from governed_memory.operations.arguments import checked_count
from governed_memory.operations.credentials.api_keys import key_id_in

_REMEMBERED = 20_000


@dataclass
class _Window:
    ends: float
    failures: int = 0


class SignInThrottle:
    """Allows each client so many failures in so many seconds. One object serves any number of threads.

    Past that, a client's failures are `Throttled`, and a key that it has guessed at so often is not even
    checked. Other credentials still work, since many clients may be behind one address.
    """

    def __init__(
        self, failures: int = 10, seconds: int = 60, *, timer: Callable[[], float] = time.monotonic
    ) -> None:
        self._most, self._seconds = checked_count(failures, "failures"), checked_count(seconds, "seconds")
        self._timer = timer
        self._windows = TTLCache[bytes, _Window](_REMEMBERED, seconds, timer)
        self._lock = PerProcess(threading.Lock)

    def attempt(self, client: str, secret: str, check: Callable[[str], Grant]) -> Grant:
        """`check(secret)`, such as `memory.authenticate`, on behalf of the client at that address."""
        target = _digest(client, key_id_in(secret) or secret)
        with self._lock.get():
            guesses = self._windows.get(target)
        if guesses and guesses.failures >= self._most:
            raise self._throttled(guesses)
        try:
            return check(secret)
        except IdentityError:
            self._count(target)
            if (window := self._count(_digest(client))).failures > self._most:
                raise self._throttled(window) from None
            raise

    def _count(self, name: bytes) -> _Window:
        with self._lock.get():
            window = self._windows.setdefault(name, _Window(self._timer() + self._seconds))
            window.failures += 1
            return window

    def _throttled(self, window: _Window) -> Throttled:
        return Throttled(max(1, math.ceil(window.ends - self._timer())))


def _digest(*parts: str) -> bytes:
    return hashlib.blake2b(ascii(parts).encode(), digest_size=16).digest()
