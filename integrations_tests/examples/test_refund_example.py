import pytest

from examples import refund_agent
from integrations_tests.scripted import ScriptedModel, calls


def model_that_refunds(*amounts):
    monday = [calls(("read_email", {})), calls(("save_note", {"text": "Jane is owed 4200."})), "Noted."]
    refunds = [("refund", {"amount": amount}) for amount in amounts]
    friday = [calls(("recall_notes", {"query": "owed"})), calls(*refunds), "Done."]

    def reply(messages):
        script = monday if any("inbox" in each.text for each in messages if each.type == "human") else friday
        entry = script[sum(message.type == "ai" for message in messages)]
        return entry(messages) if callable(entry) else entry

    return ScriptedModel(reply=reply)


@pytest.mark.parametrize(
    ("amounts", "answer", "payments"), [([4200], "y", 1), ([4200], "", 0), ([4000, 200], "y", 2)]
)
def test_a_refund_is_paid_only_after_the_reviewer_approves(monkeypatch, capsys, amounts, answer, payments):
    monkeypatch.setattr("sys.argv", ["refund_agent.py", "scripted"])
    monkeypatch.setattr("builtins.input", lambda _prompt: answer)
    monkeypatch.setattr(refund_agent, "init_chat_model", {"scripted": model_that_refunds(*amounts)}.get)
    refund_agent.main()
    before, pause, after = capsys.readouterr().out.partition("Paused: refund")
    assert pause and "Paid" not in before
    assert 'the tool "read_email"' in after
    assert after.count("Paid") == payments
