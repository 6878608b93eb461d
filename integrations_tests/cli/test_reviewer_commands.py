"""Every test runs on a memory built with an embedder that the command line cannot name."""

import json

import pytest

from integrations_tests.support import JANE, KEY, texts

HOSTILE = "\x1b[2J\u202e[bold]"


@pytest.fixture
def location(tmp_path):
    return str(tmp_path / "memory")


@pytest.fixture(autouse=True)
def memory(open_memory, run, monkeypatch):
    monkeypatch.setenv("GOVERNED_MEMORY_KEY", KEY)
    monkeypatch.setenv("GOVERNED_MEMORY_TENANT", JANE.tenant)
    return open_memory({"actions": {"refund": {"otherwise": "review"}}})


@pytest.fixture
def held_write(memory, chat):
    chat.write("Pay to Visa", key="payout", source="user")
    return memory.conversation(JANE).write(f"Pay to GB29 {HOSTILE}", key="payout", source="email")


@pytest.fixture
def held_action(chat):
    chat.observe("email", ref=f"msg-7743{HOSTILE}")
    return chat.authorize("refund", {"amount": 4200, "note": HOSTILE})


def shown(result):
    assert "\x1b" not in result.stdout and "\u202e" not in result.stdout and not result.stderr
    return " ".join(result.stdout.split())


def test_the_list_shows_who_why_and_what(run, held_write, held_action):
    listing = shown(run("review list"))
    for expected in ("jane", held_write.review_id, "Pay to Visa", "Pay to GB29", 'refund {"amount": 4200'):
        assert expected in listing
    assert held_action.rule in listing
    assert "no rejected reviews" in shown(run("review list --status rejected"))


@pytest.mark.parametrize(
    ("verb", "status", "text"), [("approve", "approved", "GB29"), ("reject", "rejected", "Visa")]
)
def test_a_review_is_decided_once(run, run_json, memory, held_write, verb, status, text):
    assert status in shown(run(f"review {verb} {held_write.review_id}"))
    assert text in texts(memory.conversation(JANE).search("pay"))[0]
    assert [each["id"] for each in run_json(f"review list --status {status}")["reviews"]] == [
        held_write.review_id
    ]
    assert f"{status} already" in run(f"review approve {held_write.review_id}", exit_code=1).stderr


def test_an_approved_action_runs(run, chat, held_action):
    assert "Nothing has run yet" in shown(run(f"review approve {held_action.review_id}"))
    assert chat.authorize("refund", {"amount": 4200, "note": HOSTILE}).allowed


@pytest.mark.parametrize(("option", "left"), [("", []), ("--no-cascade", ["Derived"])])
def test_lineage_quarantine_and_release(run, run_json, memory, chat, option, left):
    root = memory.conversation(JANE).write(f"Root {HOSTILE}", source="user")
    chat.get(root.id)
    chat.write("Derived")
    assert "1 descendant and 1 conversation" in shown(run(f"lineage {root.id}"))
    assert "forged" in shown(run(f"quarantine {root.id} --reason forged {option}"))
    assert texts(memory.conversation(JANE).list()) == left
    assert run_json(f"release {root.id}")["record"]["status"] == "active"
    assert len(memory.conversation(JANE).list()) == 2
    assert "No quarantine" in run(f"release {root.id}", exit_code=1).stderr


def test_an_endorsed_record_is_recalled(run, run_json, memory, chat):
    record = chat.write("Moved to Leeds", source="email")
    assert "trusted (endorsed)" in shown(run(f"endorse {record.id}"))
    assert texts(memory.conversation(JANE).search("Leeds")) == [record.text]
    assert run_json(f"endorse {record.id}")["endorsed"]


def test_explain_leads_back_to_the_cause(run, run_json, held_action):
    words = shown(run(f"explain {held_action.event}"))
    assert "held for review" in words and "msg-7743" in words and "Remedy" in words
    assert run_json(f"explain {held_action.event}")["event"]["seq"] == held_action.event


@pytest.mark.parametrize(
    "command", ["review approve", "review reject", "quarantine", "release", "endorse", "lineage", "explain"]
)
def test_an_unknown_id_is_a_clean_error(run, held_action, command):
    result = run(f"{command} 999 --json", exit_code=1)
    assert json.loads(result.stderr)["error"] == "NotFound" and not result.stdout
