import sys
from pathlib import Path

from governed_memory.cli.demo import recall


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
    assert "governed-memory[langchain]" in run("demo", exit_code=1).stderr
