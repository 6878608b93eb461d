"""A write that is rehearsed: the real one, in a transaction that is undone."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace

from governed_memory.kernel.decisions import PERMITTED
from governed_memory.operations.changes import writing
from governed_memory.operations.core import Call, Operation
from governed_memory.operations.requests import Draft
from governed_memory.operations.visit import Caller, visiting
from governed_memory.results import Record


class _Undo(Exception):
    pass


class _Rehearsal(Call):
    @contextmanager
    def transaction(self) -> Iterator[Operation]:
        with suppress(_Undo), self.core.ledger.transaction(self.principal.tenant) as ledger:
            yield Operation(self, ledger)
            raise _Undo


def preview(call: Call, caller: Caller, draft: Draft) -> Record:
    # First, since a conversation whose creation was undone would look erased.
    with visiting(call, caller) as visit:
        event = visit.operation.audit(PERMITTED, audience=draft.audience, source=draft.source).event
    rehearsal = _Rehearsal(
        call.core, call.name, call.principal, call.adapter, call.measurement, call.refusal_details
    )
    (record,) = writing.write(rehearsal, caller, [draft])
    assert record.decision is not None, "A write says what the gate decided."
    return replace(record, id="", review_id=None, decision=record.decision.under_review(None).audited(event))
