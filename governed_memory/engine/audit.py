"""Verifying a tenant's audit chain and rows, exporting the chain, and signing statements against its head."""

import os
from dataclasses import replace
from itertools import islice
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
from governed_memory.engine.reads import Objections, Scope
from governed_memory.engine.work import Call, Caller, Operation, unit_of_work
from governed_memory.errors import InvalidInput, NotFound, TamperedError
from governed_memory.kernel import chain
from governed_memory.kernel.chain import Verification
from governed_memory.kernel.labels import Status
from governed_memory.kernel.names import OWN
from governed_memory.kernel.reads import Relation
from governed_memory.ledger.checks import Place, altered_rows
from governed_memory.ledger.schema import records
from governed_memory.ledger.transaction import Transaction
from governed_memory.results import Record

_MOST_PLACES = 1_000


def signed_head(operation: Operation) -> dict[str, Any]:
    place = {"tenant": operation.principal.tenant, **operation.ledger.tenant.head._asdict()}
    fields = {"format": FORMAT, **place, "time": operation.now.isoformat()}
    return signed(operation.call.core.ledger.keyring.signing, "head", fields)


def verify(call: Call, head: StatementSource | None, progress: Progress | None) -> Verification:
    name, key = call.principal.tenant, call.core.ledger.keyring.signing.public_key()
    kept = kept_head(head, key, name)
    with call.core.ledger.snapshot(name, is_fresh=True) as ledger:
        tenant, anchor = ledger.tenant, ledger.tenant.anchor()
        links = with_progress(tenant.links(), anchor, tenant.head, progress)
        result = chain.verify(key, name, links, tenant.head, anchor, kept)
        if not result.ok:
            return result
        if not tenant.is_authentic:
            problem = "The recorded head was altered, so events may be missing from here on."
            return replace(result, ok=False, first_bad=tenant.head.seq + 1, problem=problem)
        if tenant.went_back:
            problem = "The ledger has gone back: this process has seen it further on, or on another course."
            return replace(result, ok=False, first_bad=tenant.head.seq + 1, problem=problem)
        return _with_rows_checked(ledger, result)


def _with_rows_checked(ledger: Transaction, result: Verification) -> Verification:
    places = {
        Place(records.name, "id", found.id) for found in ledger.survey.changed_since() if not found.opened
    }
    try:
        places.update(islice(altered_rows(ledger), _MOST_PLACES))
    except TamperedError as error:
        return replace(result, ok=False, problem=str(error))
    if not places:
        return result
    tables = ", ".join(sorted({place.table for place in places}))
    return replace(
        result,
        ok=False,
        problem=f"The chain is whole, but rows of {tables} were altered, removed or put back.",
        records=tuple(sorted({place.value for place in places if place.is_record})),
        rows=tuple(sorted(f"{table} {column}={value}" for table, column, value in places)),
    )


def export(call: Call, path: Path, progress: Progress | None, *, overwrite: bool) -> dict[str, Any]:
    """Write the chain to a file as it is stored, so that a broken one breaks in the same place there."""
    # Unlike Path's, these two do not raise for a path that cannot be reached; writing to it says why.
    exists, is_file = os.path.exists(path), os.path.isfile(path)  # noqa: PTH110, PTH113
    if exists and not is_file:
        raise InvalidInput(f"{path} is a folder or a device. Name a file.")
    if exists and not overwrite:
        raise InvalidInput(f"{path} exists. Name another file, or pass overwrite=True or --overwrite.")
    with call.snapshot() as operation:
        tenant, head, anchor = (
            operation.ledger.tenant,
            signed_head(operation),
            operation.ledger.tenant.anchor(),
        )
        links = with_progress(tenant.links(), anchor, tenant.head, progress)
        write_export(Path(os.path.realpath(path)), head, anchor, links)
        return head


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
