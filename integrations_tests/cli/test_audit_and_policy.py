import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

pytestmark = pytest.mark.usefixtures("notes")


@pytest.fixture
def three_events(run):
    for _ in range(3):
        run("policy set policy.toml")


@pytest.mark.parametrize(("options", "expected"), [("", [1, 2, 3]), ("--last 1", [3]), ("--after 1", [2, 3])])
def test_events_are_listed(three_events, run, run_json, options, expected):
    assert [event["seq"] for event in run_json(f"audit list {options}")["events"]] == expected
    assert run(f"audit list {options}").stdout.count("set_policy") == len(expected)


def test_verify_names_the_first_bad_event(three_events, run, run_json):
    assert "3 events verified" in run("audit verify").stdout
    with closing(sqlite3.connect("memory/ledger.sqlite3")) as database, database:
        database.execute("UPDATE gm_events SET body = replace(body, 'allow', 'deny') WHERE seq = 2")
    assert "BROKEN at event 2" in run("audit verify", exit_code=1).stdout
    assert run_json("audit verify", exit_code=1)["first_bad"] == 2


def test_a_chain_with_an_altered_head_can_still_be_read(three_events, run, run_json):
    with closing(sqlite3.connect("memory/ledger.sqlite3")) as database, database:
        database.execute("UPDATE gm_tenants SET seq = 0")
    assert len(run_json("audit list")["events"]) == 3
    assert "BROKEN" in run("audit verify", exit_code=1).stdout


def test_check_takes_the_file_then_the_option_then_the_stored_policy(run, run_json):
    Path("other.toml").write_text('mode = "monitor"')
    run("policy set policy.toml")
    assert run_json("policy check policy.toml --policy other.toml")["policy"]["mode"] == "enforce"
    assert run_json("policy check --policy other.toml")["policy"]["mode"] == "monitor"
    assert run_json("policy check")["policy"]["sources"]["trusted"] == ["docs"]


def test_check_summarises_the_rules_and_the_defaults(run):
    Path("rules.toml").write_text("[actions.refund]\nalways_allow = { amount = { max = 50 } }")
    summary = " ".join(run("policy check rules.toml").stdout.split())
    assert "amount max 50" in summary and "any other tool: the default rules" in summary
    assert not Path("memory").exists()


@pytest.mark.parametrize("command", ["check", "set"])
def test_a_typo_is_named_and_changes_nothing(run, command):
    Path("typo.toml").write_text('[sources]\ntrustd = ["docs"]')
    assert "did you mean 'trusted'" in run(f"policy {command} typo.toml", exit_code=1).stderr
    assert not Path("memory").exists()
