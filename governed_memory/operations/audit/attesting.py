"""Signing a fact's current value against the chain's head."""

from typing import Any

import rfc8785

from governed_memory.errors import InvalidInput, NotFound
from governed_memory.kernel.gates.reading import Relation
from governed_memory.kernel.labels import Status
from governed_memory.kernel.names import OWN
from governed_memory.operations.audit.statements import signed
from governed_memory.operations.core import Call, Operation
from governed_memory.operations.reads import reading
from governed_memory.operations.reads.objections import Objections
from governed_memory.operations.reads.scopes import Scope
from governed_memory.operations.requests import Address
from governed_memory.operations.visit import Caller, visiting
from governed_memory.results import Record


def attest(call: Call, caller: Caller, address: Address) -> dict[str, Any]:
    scope, objections = Scope(), Objections()
    with visiting(call, caller) as visit:
        operation = visit.operation
        found = reading.find(visit, scope, address, objections)
        is_held = found is not None and found.state.standing.status is Status.HELD
        if found:
            # An outsider relies on it, so being its writer's own untrusted or held text does not do.
            stranger = Relation(expired=found.state.has_expired(operation.now))
            decision = scope.gate(operation, objections)(found.state.standing, stranger)
            if decision is not None and decision.causes and decision not in objections.totals:
                objections.count(found.content.audience, {decision: 1})
            found = found if decision else None
        for record in reading.hand_over(visit, scope, [found] if found else [], objections):
            attestation = _attestation(operation, record)
    if found:
        return attestation
    refusals = [f"It is withheld [{each.rule}]. {each.reason}" for each in objections.totals if not each]
    why = "Its value is held for review." if is_held else next(iter(refusals), "There is no such record.")
    raise NotFound(f"Nothing was attested. {why}")


def _attestation(operation: Operation, record: Record) -> dict[str, Any]:
    """Made just after the read was audited, so the head is the event that names this record."""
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
