from dataclasses import replace

import pytest

from governed_memory import Denied
from integrations_tests.support import BOB, DANA, JANE, texts

SALES = replace(JANE, purpose="sales")
AIMLESS = replace(JANE, purpose=None)


def test_a_write_is_bound_to_the_principals_purpose(memory, chat):
    chat.write("support only")
    chat.write("both", purposes=["support", "sales"])
    chat.write("any", purposes="*")
    assert memory.conversation(AIMLESS).write("aimless").label.purposes == {"*"}

    seen = memory.conversation(SALES).list()
    assert (texts(seen), seen.withheld) == (["both", "any", "aimless"], {"purpose.mismatch": 1})
    assert texts(memory.conversation(AIMLESS).list(include_untrusted=True)) == ["any", "aimless"]


def test_what_was_read_narrows_what_is_written(chat):
    chat.write("support only")
    chat.list()
    assert chat.write("summary", purposes="*").label.purposes == {"support"}
    with pytest.raises(Denied) as refusal:
        chat.write_many(["fine", {"text": "a lead", "purposes": ["sales"]}])
    assert refusal.value.decision.rule == "purpose.none_left"
    assert texts(chat.list()) == ["support only", "summary"]


def test_a_purpose_may_be_served_only_by_records_made_wholly_of_its_sources(open_memory):
    memory = open_memory({"purposes": {"sales": {"sources": ["user"]}}})
    writer = memory.conversation(JANE)
    writer.write("said by her", source="user", purposes="*")
    writer.observe("system")
    writer.write("mixed", source="user", purposes="*")

    seen = memory.conversation(SALES).list()
    assert (texts(seen), seen.withheld) == (["said by her"], {"purpose.sources": 1})
    assert '[purposes.sales] sources = ["system", "user"]' in seen.decisions[0].remedy


def test_monitor_mode_only_records_trust_purpose_and_action_rules(open_memory):
    memory = open_memory({"mode": "monitor"})
    writer = memory.conversation(JANE)
    writer.write("trusted", key="k")
    overwrite = writer.write("poison", key="k", source="email", purposes="*")
    writer.write("support only")
    assert (overwrite.status, overwrite.decision.would) == ("active", "hold")

    reader = memory.conversation(SALES)
    seen = reader.list()
    assert (texts(seen), seen.withheld) == (["poison", "support only"], {})
    assert seen.would_withhold == {"trust.untrusted": 1, "purpose.mismatch": 1}
    assert reader.write("a lead").decision.rule == "purpose.none_left"
    refund = reader.authorize("refund")
    assert (refund.allowed, refund.would, refund.rule) == (True, "deny", "action.tainted")
    assert memory.admin(DANA).events()[-1].body["would"] == "deny"


def test_spaces_and_quarantine_hold_in_monitor_mode(open_memory):
    memory = open_memory({"mode": "monitor"})
    chat = memory.conversation(JANE)
    record = chat.write("private")
    chat.list()
    assert chat.write("shared", audience="team:cx").status == "held"
    assert memory.conversation(BOB).list() == []
    memory.admin(DANA).quarantine(record.id)
    assert memory.conversation(JANE).get(record.id) is None
    assert not chat.authorize("refund")
