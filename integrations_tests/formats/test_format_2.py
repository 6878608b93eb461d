"""A memory written in format 2 must open, whole, in every later release. Never write the file again.

It holds all that format 1's does, and what is new since.
"""

from datetime import timedelta

from governed_memory import Principal, verify_statement
from governed_memory.facts import remember
from governed_memory.importing import IncomingRecord, import_items
from integrations_tests.formats import test_format_1 as format_1
from integrations_tests.formats.make_adapters import says
from integrations_tests.formats.support import stored
from integrations_tests.support import BOB, DANA, texts

LEDGER = stored("format_2")
# The secret of the one API key in the file, which opens nothing else.
SECRET = (
    "gm_key_06b2ea2c4cc7af16901e602f1e54d_fc0ea13c4c9037ab8371d755139a4d90ce72d233271e93a199f60bb7b1d8097e"
)
OTHER = Principal("dana", tenant="other", roles=["admin"])
IMPORTED = IncomingRecord(where="1", user="bob", write={"text": "Imported", "key": "7"}, origin="file")


def fill(memory, clock):
    """What the file holds. Returns the API key's secret."""
    other = memory.admin(OTHER)
    other.set_policy({"retention": {"audit_days": 1}})
    memory.conversation(Principal("gone", tenant="other")).write("Erased")
    other.erase(other.plan_erasure(subject="gone").id, idempotency_key="request")
    clock.now += timedelta(days=2)
    other.sweep()
    format_1.fill(memory)
    remember(memory.conversation(BOB), "I live in Leeds", llm=says("Lives in Leeds"), source="user")
    import_items([IMPORTED], memory, source="import", tenant="acme")
    return memory.admin(DANA).create_key("bot", users=["bob"]).secret


def test_what_format_1_had(memory):
    format_1.test_records_reviews_and_the_chain(memory)
    format_1.test_each_adapters_data(memory)


def test_a_receipt_and_a_trimmed_chain(memory):
    admin = memory.admin(OTHER)
    (receipt,) = admin.receipts()
    assert admin.erase(receipt.plan, idempotency_key="request") == receipt
    assert receipt.complete and verify_statement(receipt.document, admin.public_key())
    assert admin.verify().ok and admin.verify().trimmed


def test_facts_imports_and_api_keys(memory):
    (change,) = remember(memory.conversation(BOB), "I moved", llm=says("Lives in York"), source="user")
    assert (change.outcome, texts([change.previous])) == ("superseded", ["Lives in Leeds"])
    assert memory.conversation(BOB).get(key="7").text == "Imported"
    memory.conversation(BOB).purge(key="7")
    assert import_items([IMPORTED], memory, source="import", tenant="acme").repeated == 1
    assert memory.authenticate(SECRET).users == ("bob",)
