"""Finding events on the chain. Each one that is returned has had its signature checked."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from datetime import datetime
from itertools import islice, takewhile

from governed_memory.engine.presentation import present_event, present_signed
from governed_memory.engine.work import Call
from governed_memory.errors import TamperedError
from governed_memory.kernel.chain import Link
from governed_memory.kernel.decisions import PERMITTED, Verdict
from governed_memory.ledger.tenants import Tenant
from governed_memory.results import Event

# Going backwards. It is less than the ledger's page, so that each window takes one query.
_WINDOW = 999


@dataclass(frozen=True)
class EventFilter:
    """An event must meet every part that is given. `call` is an operation's name or an action's."""

    verdict: Verdict | None
    call: str | None
    since: datetime | None
    until: datetime | None

    def admits(self, event: Event, person: str | None) -> bool:
        # A read is allowed, even if it withheld records.
        verdicts = (event.verdict, Verdict.WITHHOLD) if "withheld" in event.body else (event.verdict,)
        return (
            person in (None, event.actor, event.body.get("person"))
            and self.verdict in (None, *verdicts)
            and self.call in (None, event.operation, event.body.get("action"))
            and (self.since is None or event.time >= self.since)
            and (self.until is None or event.time < self.until)
        )


def pseudonym_of(call: Call, user: str) -> str:
    """A known user's pseudonym, or else `user`, which may be one. Linking the two is audited."""
    with call.transaction() as operation:
        person = operation.ledger.people.find(user)
        operation.audit(PERMITTED, person=person)
    return person or user


def find(
    call: Call,
    wanted: EventFilter,
    person: str | None,
    between: range,
    limit: int | None,
    last: int | None,
    on_altered: Callable[[int], object] | None,
) -> list[Event]:
    # No operation, so that the chain can be read when its head has been altered.
    with call.core.ledger.snapshot(call.principal.tenant) as ledger:
        tenant, key = ledger.tenant, call.core.ledger.keyring.signing.public_key()

        def checked(links: Iterator[Link]) -> Iterator[Event]:
            for link in links:
                try:
                    if wanted.admits(present_event(link), person):
                        yield present_signed(key, tenant.name, link)
                except TamperedError:
                    if on_altered is None:
                        raise
                    on_altered(link.seq)

        if last is None:
            return list(islice(checked(_forwards(tenant, between)), limit))
        return list(islice(checked(_backwards(tenant, between)), last))[::-1][:limit]


def _forwards(tenant: Tenant, between: range) -> Iterator[Link]:
    return takewhile(lambda link: link.seq < between.stop, tenant.links(between.start - 1))


def _backwards(tenant: Tenant, between: range) -> Iterator[Link]:
    if (oldest := next(_forwards(tenant, between), None)) is not None:
        for stop in range(min(between.stop, tenant.next_seq), oldest.seq, -_WINDOW):
            yield from reversed(list(_forwards(tenant, range(max(stop - _WINDOW, oldest.seq), stop))))
