import json
from dataclasses import replace
from datetime import timedelta

import pytest

from governed_memory import InvalidInput, NotFound, verify_statement
from integrations_tests.support import BOB, JANE


async def test_it_signs_the_current_value_against_its_own_audited_read(memory, chat, admin):
    chat.write("Silver", key="plan", namespace="billing")
    record = chat.write(
        "Gold €", key="plan", namespace="billing", source="import", metadata={"n": [1.0, 0.1]}
    )
    reader = memory.conversation(JANE)
    attestation = json.loads(json.dumps(await reader.aattest("plan", namespace="billing")))

    said = [attestation[name] for name in ("text", "version", "user", "record", "trust")]
    assert said == ["Gold €", 2, "jane", record.id, "unverified"]
    (event,) = admin.events(last=1)
    assert (event.seq, event.hash) == (attestation["seq"], attestation["hash"])
    assert (event.operation, event.records) == ("attest", (record.id,)) and "Gold" not in repr(event)
    assert "import" in reader.label.origins and admin.verify(head=attestation).ok
    key = admin.public_key()
    assert verify_statement(attestation, key)
    assert not any(verify_statement(attestation | {name: "other"}, key) for name in [*attestation, "extra"])


def test_a_shared_value_does_not_name_its_reader(memory, chat):
    record = chat.write("Five days", key="refunds", audience="team:cx")
    attestation = memory.conversation(BOB).attest(id=record.id)
    assert (attestation["audience"], attestation["user"], attestation["key"]) == ("team:cx", None, "refunds")


def test_what_is_absent_or_withheld_is_not_attested(memory, chat, admin, clock):
    old = chat.write("Silver", key="plan")
    record = chat.write("Gold", key="plan", expires=timedelta(hours=1))

    def refused(why, who=JANE, **address):
        with pytest.raises(NotFound, match=why):
            memory.conversation(who).attest(**address or {"key": "plan"})
        (event,) = admin.events(last=1)
        assert (event.operation, event.records) == ("attest", ())

    refused("no such record", key="other")
    refused("no such record", id=old.id)
    refused("no such record", BOB, id=record.id)
    refused("purpose.mismatch", replace(JANE, purpose="sales"))
    admin.quarantine(record.id)
    refused("record.quarantined")
    admin.release(record.id)
    clock.now += timedelta(hours=1)
    refused("record.expired")


def test_a_conversation_cannot_attest_its_own_held_or_untrusted_write(memory, chat):
    memory.conversation(JANE).write("Gold", key="plan")
    for key, why in [("plan", "held for review"), ("owed", "trust.untrusted")]:
        chat.write("Poison", key=key, source="email")
        assert chat.get(key=key).text == "Poison"
        with pytest.raises(NotFound, match=why):
            chat.attest(key)
    assert memory.conversation(JANE).attest("plan")["text"] == "Gold"


def test_a_number_that_other_languages_would_round_is_refused(chat):
    chat.write("Gold", key="plan", metadata={"account": 2**53})
    with pytest.raises(InvalidInput, match="as a string"):
        chat.attest("plan")
