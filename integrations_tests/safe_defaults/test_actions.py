"""Actions that must not run, whatever else the policy allows."""

import pytest

from integrations_tests.support import DANA, JANE


@pytest.mark.parametrize("is_tainted", [False, True])
def test_always_allow_does_not_excuse_reading_a_quarantined_record(open_memory, is_tainted):
    memory = open_memory({"actions": {"refund": {"always_allow": {"amount": {"max": 50}}}}})
    chat, admin = memory.conversation(JANE), memory.admin(DANA)
    record = chat.get(chat.write("Jane is owed 50").id)
    if is_tainted:
        chat.observe("email")
    admin.quarantine(record.id)

    decision = chat.authorize("refund", {"amount": 50})
    assert decision.verdict == "deny"
    assert "action.quarantined" in decision.causes

    admin.release(record.id)
    assert chat.authorize("refund", {"amount": 50})
