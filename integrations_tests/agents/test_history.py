"""Each result in a history is scanned once in a conversation, however long the history is."""

from governed_memory.adapting import ToolGuard
from integrations_tests.support import INJECTION, JANE


def test_a_long_history_is_scanned_once_and_a_changed_result_again(memory, admin):
    chat = memory.conversation(JANE)
    guard, history = ToolGuard(chat), [("lookup", f"Order {number} has shipped.") for number in range(70)]

    def scans():
        return sum(event.operation == "observe" for event in admin.events(limit=1000))

    for length in (40, 70, 70):
        guard.on_history(history[:length])
        assert scans() == length
    assert not chat.label.flagged
    history[5] = ("lookup", INJECTION)
    guard.on_history(history)
    assert scans() == 71
    assert chat.label.flagged
