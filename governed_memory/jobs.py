"""What a server does in the background, for every tenant."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from governed_memory.admin import Admin
from governed_memory.engine.webhooks import deliver_due
from governed_memory.errors import GovernedMemoryError
from governed_memory.kernel.principal import Principal
from governed_memory.ledger.backups import tenant_names
from governed_memory.memory import GovernedMemory, checked_memory
from governed_memory.notices import logger

_STOP_SECONDS = 15
_RETRY_SECONDS = 300
_POLL_SECONDS = 1


@contextmanager
def delivering_webhooks(memory: GovernedMemory) -> Iterator[None]:
    """Send every tenant's webhooks from a thread, until the block ends. Any number of processes may."""
    core = checked_memory(memory)._core
    with _repeating("Delivering webhooks", lambda _: deliver_due(core), _POLL_SECONDS):
        yield


@contextmanager
def keeping_up(memory: GovernedMemory, hours: float) -> Iterator[None]:
    """Verify and sweep each tenant now, and then every so many hours, until the block ends."""

    def keep_up(stop: threading.Event) -> None:
        for tenant in tenant_names(memory._core.ledger):
            admin = memory.admin(Principal("operator", tenant=tenant, roles=["admin"]))
            for step in (_verify, _sweep):
                if not stop.is_set() and (problem := _problem_in(step, admin)):
                    logger.error("The upkeep of the tenant %r failed. %s", tenant, problem)

    with _repeating("Upkeep", keep_up, hours * 3_600):
        yield


def _verify(admin: Admin) -> str | None:
    return admin.verify().problem


def _sweep(admin: Admin) -> str:
    return " ".join(step.detail for step in admin.sweep().steps if step.outcome == "failed")


def _problem_in(step: Callable[[Admin], str | None], admin: Admin) -> str | None:
    try:
        return step(admin)
    except GovernedMemoryError as error:
        return str(error)


@contextmanager
def _repeating(name: str, job: Callable[[threading.Event], None], seconds: float) -> Iterator[None]:
    stop = threading.Event()

    def repeat() -> None:
        pause = 0.0
        while not stop.wait(pause):
            pause = seconds
            try:
                job(stop)
            except Exception as error:  # noqa: BLE001  Nobody is there to raise to, and the job must go on.
                cause = error if isinstance(error, GovernedMemoryError) else type(error).__name__
                logger.error("%s failed, and will be tried again. %s", name, cause)
                pause = min(10 * seconds, _RETRY_SECONDS)

    thread = threading.Thread(target=repeat, name=f"governed-memory {name}", daemon=True)
    thread.start()
    try:
        yield
    finally:
        stop.set()
        thread.join(_STOP_SECONDS)
