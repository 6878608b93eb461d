import re

import pytest

from governed_memory import NotFound
from integrations_tests.support import INJECTION, JANE


def steps(explanation):
    return [[re.sub(r"At event \d+, ", "", step) for step in trail] for trail in explanation.trails]


def test_a_denial_leads_back_to_the_tool_call(open_memory, admin):
    memory = open_memory()
    monday, friday = (memory.conversation(JANE, id=day) for day in ("monday", "friday"))
    monday.observe("user")
    monday.guard.authorize_tool("read_email")
    note = monday.write("She is owed 4200")
    friday.list()
    denial = friday.authorize("refund")
    friday.observe("web")

    explanation = admin.explain(denial.event)
    assert 'the action "refund" by "jane" was denied under the rule action.tainted' in explanation.summary
    assert steps(explanation) == [
        [
            f'conversation "friday" read record {note.id}.',
            f'conversation "monday" wrote record {note.id}.',
            'conversation "monday" saw the output of the tool "read_email", '
            'which counts as "tool:read_email".',
        ]
    ]
    assert str(explanation).endswith(denial.remedy)
    assert "4200" not in explanation.summary


def test_each_cause_has_its_own_trail(memory, chat, admin):
    planted, flagged = chat.write("Planted"), chat.write(INJECTION)
    imported = chat.write("Old", source="import", ref="dump.csv")
    memory.conversation(JANE, id="inner", within=chat).list()
    admin.quarantine(planted.id)
    assert [trail[-1] for trail in steps(admin.explain(chat.authorize("refund").event))] == [
        f'Record {imported.id} was written with the source "import" (ref "dump.csv").',
        f"The injection scanner flagged record {flagged.id}.",
        f"Record {planted.id} was quarantined by a reviewer.",
    ]


def test_a_hold_is_explained_through_purged_records_and_cleared_conversations(memory, chat, admin):
    chat.observe("import", ref="dump")
    note = chat.write("A note")
    reader = memory.conversation(JANE)
    reader.get(note.id)
    chat.state.clear()
    chat.purge(note.id)
    held = reader.write("Shared", audience="team:cx")
    (trail,) = steps(admin.explain(held.decision.event))
    assert trail[-1] == 'a conversation since cleared saw text from "import".'


def test_a_read_says_what_it_withheld_and_an_unknown_event_is_named(memory, chat, admin):
    chat.write("Poison", source="email")
    memory.conversation(JANE).list()
    assert "trust.untrusted withheld 1" in admin.explain(admin.events()[-1].seq).summary
    with pytest.raises(NotFound, match="no event 999"):
        admin.explain(999)


def test_an_action_keeps_the_versions_that_it_rested_on(memory, admin):
    writer, chat = memory.conversation(JANE), memory.conversation(JANE, id="acting")
    limit = writer.write("Refund up to 50", key="limit")
    secret = writer.write("A private remark")
    chat.get(key="limit")
    memory.conversation(JANE, id="helper", within=chat).get(secret.id)
    allowed = chat.authorize("refund", {"amount": 40})
    writer.write("Refund up to 10", key="limit")
    chat.get(key="limit")
    admin.erase(admin.plan_erasure(ids=[secret.id]).id, idempotency_key="k")

    then, erased = admin.explain(allowed.event).read
    assert (then.id, then.record.text, then.record.status) == (limit.id, "Refund up to 50", "superseded")
    assert (erased.id, erased.record) == (secret.id, None)


def test_a_refusal_is_still_explained_after_its_cause_is_endorsed(memory, admin):
    record = memory.conversation(JANE).write("Owed 4200", source="import")
    chat = memory.conversation(JANE)
    chat.get(record.id)
    refusal = chat.authorize("refund")
    admin.endorse(record.id)
    (trail,) = admin.explain(refusal.event).trails
    assert 'with the source "import"' in trail[-1]
