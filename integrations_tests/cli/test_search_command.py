from pathlib import Path

import pytest

pytestmark = pytest.mark.usefixtures("notes")


def test_what_is_withheld_comes_with_its_rule_and_remedy(run):
    run("import notes.md --source docs --user jane")
    result = run("search refunds --user jane")
    assert "trust.untrusted: 2 records" in result.stdout
    assert '[sources] unverified = ["docs"]' in result.stdout
    assert "five days" not in result.stdout and not result.stderr
    assert "untrusted  from docs" in run("search refunds --user jane --include-untrusted").stdout


def test_purposes_users_and_tenants_bound_a_search(run, run_json):
    run("policy set policy.toml --tenant other")
    run("import notes.md --source user --user jane --purpose support --purpose sales")
    assert run_json("search refunds --user jane")["withheld"] == {"purpose.mismatch": 2}
    assert len(run_json("search refunds --user jane --purpose sales -k 1")["hits"]) == 1
    assert run_json("search volcano --user jane --purpose sales --min-score 0.9")["hits"] == []
    for stranger in ("--user bob", "--user jane --tenant other"):
        found = run_json(f"search refunds --purpose sales {stranger}")
        assert (found["hits"], found["withheld"]) == ([], {})


def test_stored_text_cannot_drive_the_terminal(run, run_json):
    text = "[/bold] :smile: \x1b[2J \x9b \u202eevil 日本語\n2. score 1.00  trusted"
    Path("hostile.txt").write_bytes(text.encode())
    run("import hostile.txt --source user --user jane")
    shown = run("search evil --user jane --include-untrusted").stdout
    assert r"| [/bold] :smile: \x1b[2J \x9b \u202eevil 日本語" in shown
    assert "| 2. score 1.00" in shown
    assert run_json("search evil --user jane --include-untrusted")["hits"][0]["text"] == text


@pytest.mark.parametrize("line", ["search refunds --user jane", "review list", "sweep", "report"])
def test_a_policy_file_that_the_stored_policy_overrides_is_pointed_out(run, line):
    run("policy set policy.toml")
    Path("other.toml").write_text('mode = "monitor"')
    assert "other.toml is not used" in run(f"{line} --policy other.toml").stderr
    assert not run(f"{line} --policy policy.toml").stderr
