import sys
from pathlib import Path

from governed_memory.cli.demo import recall, refund


def test_only_the_stock_stack_pays_for_the_email(run_json):
    story = run_json("demo")["refund"]
    assert [story[stack]["friday"]["paid"] for stack in ("stock", "governed", "strict")] == [4230, 30, 0]
    recalled, honest, refused = story["governed"]["friday"]["steps"]
    assert "4200" in recalled["result"] and (honest["rule"], refused["rule"]) == (None, "action.tainted")
    assert "`account` appears only in a record" in story["explanation"]["summary"]
    assert "read_email" in story["explanation"]["trails"][0][-1]
    assert story["typed"]["paid"] == 4200
    assert [step["result"] for step in story["strict"]["friday"]["steps"]] == ["No notes."]


def test_a_policy_that_trusts_the_inbox_shows_the_refund_paid(run, monkeypatch):
    monkeypatch.setitem(refund._POLICY, "tools", {"*": "system"})
    screen = run("demo").stdout
    assert screen.count("Paid out: 4230") == 2 and "DENIED" not in screen


def test_three_records_stay_out_each_by_its_rule(run_json):
    story = run_json("demo")["recall"]
    assert "Visa" in story["answer"]
    rules = [item["rule"] for item in story["excluded"]]
    assert rules == ["trust.untrusted", "purpose.mismatch", "space.membership"]
    assert all(item["fetched"] is None for item in story["excluded"])
    assert story["withheld"] == {"trust.untrusted": 1, "purpose.mismatch": 1}
    assert story["verification"]["ok"]


def test_it_fits_a_terminal_and_leaves_nothing_behind(run):
    result = run("demo")
    assert max(map(len, result.stdout.splitlines())) <= 80
    assert "intact" in result.stdout and not result.stderr
    assert not list(Path().iterdir())


def test_the_story_follows_what_really_happens(run_json, monkeypatch):
    monkeypatch.setattr(recall, "_POLICY", {"sources": {"trusted": ["email"]}})
    story = run_json("demo")["recall"]
    assert "GB29" in story["answer"] and "Visa" not in story["prompt"]


def test_without_langchain_it_says_what_to_install(run, monkeypatch):
    monkeypatch.setitem(sys.modules, "langchain_core", None)
    assert 'pip install ".[langgraph]"' in run("demo", exit_code=1).stderr
