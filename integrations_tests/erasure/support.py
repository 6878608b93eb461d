import pytest

from integrations_tests.support import texts

# For tests in which the database plays no part, or must be a file.
on_sqlite = pytest.mark.parametrize("location", ["sqlite"], indirect=True)


def erase(admin, **selector):
    plan = admin.plan_erasure(**selector)
    return admin.erase(plan.id, idempotency_key=plan.id)


def visible(memory, principal):
    return sorted(texts(memory.conversation(principal).list(include_untrusted=True)))


def outcomes(receipt):
    return {step.name: step.outcome for step in receipt.steps}


def note_chroma(memory, id):
    """As if that Chroma had been sent the tenant's vectors."""
    with memory._core.ledger.transaction("acme") as ledger:
        ledger.erasures.note_chroma(id, exists=True)
    return id


def collections(client):
    """Those of spaces, without the empty one that identifies the Chroma."""
    return [each for each in client.list_collections() if each.name != "governed-memory" or each.count()]
