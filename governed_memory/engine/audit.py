"""Verifying and exporting a tenant's audit chain, and signing statements against its head.

An edited row does not decrypt. One that was deleted, or put back as it once was, is found only where it
contradicts the signed chain.
"""

import os
from collections.abc import Iterator, Set
from dataclasses import replace
from pathlib import Path
from typing import Any

import rfc8785

from governed_memory.engine import reads
from governed_memory.engine.audit_files import (
    FORMAT,
    Progress,
    StatementSource,
    kept_head,
    signed,
    with_progress,
    write_export,
)
from governed_memory.engine.inputs import Address
from governed_memory.engine.presentation import present_event
from governed_memory.engine.reads import Objections, Scope
from governed_memory.engine.work import Call, Caller, Operation, unit_of_work
from governed_memory.errors import Conflict, InvalidInput, NotFound
from governed_memory.kernel import chain
from governed_memory.kernel.chain import Anchor, Link, Verification
from governed_memory.kernel.decisions import Verdict
from governed_memory.kernel.labels import LIVE, Status
from governed_memory.kernel.names import OWN
from governed_memory.kernel.reads import Relation
from governed_memory.ledger.transaction import Transaction
from governed_memory.results import Event, Record

_BATCH = 500
_KEPT = frozenset(Status) - {Status.PURGED}
# What a record's status can be once such an event has named it, until another does. None is having no row.
_STATUSES_AFTER: dict[str, Set[Status | None]] = {
    "write": _KEPT,
    "delete": _KEPT - LIVE,
    **dict.fromkeys(("purge", "erase", "sweep"), frozenset({Status.PURGED, None})),
    # Only when the request was trimmed from the chain, so that it may have been for anything.
    "approve": frozenset(Status),
}
_TRIMMED_MEANWHILE = "The chain was trimmed while it was being read. Try again when the sweep has ended."


def altered_records(ledger: Transaction) -> list[str]:
    """The ids of records that do not decrypt, or that contradict the chain, which must have verified."""
    unreadable = {found.id for found in ledger.survey.changed_since() if found.opened is None}
    replay = _Replay(ledger)
    replay.catch_up()
    replay.compare()
    freed = {root: _out_of_quarantine(ledger, root, ids) for root, ids in replay.quarantined.items()}
    # Writers carry on, so what explains a row may have joined the chain while we looked.
    suspects = set(replay.suspects)
    replay.released.clear()
    replay.catch_up()
    suspects &= replay.suspects
    return sorted(unreadable.union(suspects, *(ids for r, ids in freed.items() if r not in replay.released)))


def written_here(ledger: Transaction, ids: Set[str]) -> set[str]:
    """Those of the ids that this tenant's chain shows being written."""
    events = map(present_event, ledger.tenant.links() if ids else ())
    return {id for event in events if event.operation == "write" for id in event.records if id in ids}


class _Replay:
    """Replays the chain, and compares each record's status with what the events imply.

    Its memory grows with what was held, quarantined or later destroyed at one time, not with the chain.

    Attributes:
        suspects: Records whose rows contradict the events so far. A later event may explain them.
    """

    def __init__(self, ledger: Transaction) -> None:
        self._ledger = ledger
        self._seq = 0
        self._expected: dict[str, Set[Status | None]] = {}
        self._requests: dict[str, str] = {}
        self.suspects: set[str] = set()
        self.quarantined: dict[str, set[str]] = {}
        self.released: set[str] = set()

    def catch_up(self) -> None:
        for event in map(present_event, self._ledger.tenant.links(self._seq)):
            if event.seq != self._seq + 1:
                # A sweep has trimmed the chain past us, and with it whatever would have explained these.
                self._expected, self.suspects, self.quarantined = {}, set(), {}
            self._seq = event.seq
            self._note(event)
            if len(self._expected) >= _BATCH:
                self.compare()

    def compare(self) -> None:
        statuses = self._ledger.survey.statuses(self._expected)
        self.suspects.update(
            id for id, possible in self._expected.items() if statuses.get(id) not in possible
        )
        self._expected = {}

    def _note(self, event: Event) -> None:
        operation, review = event.operation, event.body.get("review")
        if operation in ("approve", "reject", "lapse"):
            operation = self._requests.pop(review or "", operation)
        elif review and event.verdict is Verdict.HOLD and event.records:
            self._requests[review] = operation
        # A write that is held is stored all the same.
        is_stored = event.operation == "write" and event.verdict is Verdict.HOLD
        if not event.records or not (is_stored or event.verdict is Verdict.ALLOW):
            return
        if operation == "quarantine":
            self.quarantined.setdefault(event.records[0], set()).update(event.records)
        elif operation == "release":
            self.quarantined.pop(event.records[0], None)
            self.released.add(event.records[0])
        elif statuses := _STATUSES_AFTER.get(operation):
            self._expected |= dict.fromkeys(event.records, statuses)
            self.suspects.difference_update(event.records)


def _out_of_quarantine(ledger: Transaction, root: str, ids: set[str]) -> list[str]:
    found = ledger.survey.by_id(ids)
    return [each.id for each in found if each.opened and root not in each.opened.state.standing.quarantines]


def signed_head(operation: Operation) -> dict[str, Any]:
    place = {"tenant": operation.principal.tenant, **operation.ledger.tenant.head._asdict()}
    fields = {"format": FORMAT, **place, "time": operation.now.isoformat()}
    return signed(operation.call.core.ledger.keyring.signing, "head", fields)


def verify(call: Call, head: StatementSource | None, progress: Progress | None) -> Verification:
    name, key = call.principal.tenant, call.core.ledger.keyring.signing.public_key()
    kept, anchor = kept_head(head, key, name), _anchor(call)
    with call.core.ledger.snapshot(name) as ledger:
        tenant = ledger.tenant
        links = with_progress(tenant.links_to_verify(), anchor, tenant.head, progress)
        result = chain.verify(key, name, links, tenant.head, anchor, kept)
        if not result.ok and tenant.anchor() != anchor:
            raise Conflict(_TRIMMED_MEANWHILE)
        if result.ok and not tenant.is_authentic:
            problem = "The recorded head was altered, so events may be missing from here on."
            return replace(result, ok=False, first_bad=tenant.head.seq + 1, problem=problem)
        if result.ok and (altered := altered_records(ledger)):
            problem = (
                "The chain is whole, but records were edited, removed or put back outside governed-memory."
            )
            return replace(result, ok=False, problem=problem, records=tuple(altered))
        return result


def export(call: Call, path: Path, progress: Progress | None, *, overwrite: bool) -> dict[str, Any]:
    """Write the chain to a file as it is stored, so that a broken one breaks in the same place there."""
    # Unlike Path's, these two do not raise for a path that cannot be reached; writing to it says why.
    exists, is_file = os.path.exists(path), os.path.isfile(path)  # noqa: PTH110, PTH113
    if exists and not is_file:
        raise InvalidInput(f"{path} is a folder or a device. Name a file.")
    if exists and not overwrite:
        raise InvalidInput(f"{path} exists. Name another file, or pass overwrite=True or --overwrite.")
    anchor = _anchor(call)
    with call.snapshot() as operation:
        tenant, head = operation.ledger.tenant, signed_head(operation)

        def links() -> Iterator[Link]:
            yield from with_progress(tenant.links_to_verify(), anchor, tenant.head, progress)
            if tenant.anchor() != anchor:
                raise Conflict(_TRIMMED_MEANWHILE)

        write_export(Path(os.path.realpath(path)), head, anchor, links())
        return head


def _anchor(call: Call) -> Anchor | None:
    """Read the anchor. Do so before reading the head, so that a trim meanwhile shows as a new anchor."""
    with call.core.ledger.snapshot(call.principal.tenant) as ledger:
        return ledger.tenant.anchor()


def attest(call: Call, caller: Caller, address: Address) -> dict[str, Any]:
    scope, objections = Scope(), Objections()
    with unit_of_work(call, caller) as work:
        operation = work.operation
        found = reads.find(work, scope, address, objections)
        is_held = found is not None and found.state.standing.status is Status.HELD
        if found:
            # An outsider relies on it, so being its writer's own untrusted or held text does not do.
            stranger = Relation(expired=found.state.has_expired(operation.now))
            decision = scope.gate(operation, objections)(found.state.standing, stranger)
            if decision is not None and decision.causes and decision not in objections.totals:
                objections.count(found.content.audience, {decision: 1})
            found = found if decision else None
        for record in reads.hand_over(work, scope, [found] if found else [], objections):
            attestation = _attestation(operation, record)
    if found:
        return attestation
    refusals = [f"It is withheld [{each.rule}]. {each.reason}" for each in objections.totals if not each]
    why = "Its value is held for review." if is_held else next(iter(refusals), "There is no such record.")
    raise NotFound(f"Nothing was attested. {why}")


def _attestation(operation: Operation, record: Record) -> dict[str, Any]:
    """Sign a record. Its read was just audited, so the head is the event that names it."""
    fields = {
        "tenant": operation.principal.tenant,
        **operation.ledger.tenant.head._asdict(),
        "time": operation.now.isoformat(),
        "audience": record.audience,
        "user": operation.principal.user if record.audience == OWN else None,
        "namespace": list(record.namespace),
        "key": record.key,
        "record": record.id,
        "version": record.version,
        "text": record.text,
        "metadata": record.metadata,
        "origins": sorted(record.label.origins),
        "trust": record.label.trust.value,
        "updated_at": record.updated_at.isoformat(),
        "expires": record.expires and record.expires.isoformat(),
    }
    try:
        return signed(operation.call.core.ledger.keyring.signing, "attestation", fields)
    except rfc8785.IntegerDomainError:
        raise InvalidInput(
            "The record's metadata holds an integer of 2**53 or more, which portable JSON cannot carry. "
            "Store it as a string."
        ) from None
