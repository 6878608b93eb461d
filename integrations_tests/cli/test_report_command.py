import tomllib
from pathlib import Path

import pytest

from governed_memory import GovernedMemory, Principal
from integrations_tests.support import hashed_words


@pytest.fixture
def traffic(run):
    Path("policy.toml").write_text('mode = "monitor"\n[sources]\ntrusted = ["crm"]\n')
    with GovernedMemory("memory", policy="policy.toml", embedder=hashed_words) as memory:
        memory.conversation(Principal("jane")).write("She is owed 4200", source="email")
        chat = memory.conversation(Principal("jane"))
        for _ in range(3):
            chat.search("owed")
        chat.authorize("refund")


def test_it_says_what_would_be_stopped_and_ends_with_toml(traffic, run):
    output = run("report --policy policy.toml").stdout
    assert "trust.untrusted withheld: at least 1 record, in 3 calls to read" in output
    assert "action.tainted denied: 1 call to refund" in output and "4200" not in output
    assert tomllib.loads(output[output.index("[sources]") :]) == {"sources": {"trusted": ["crm", "email"]}}
    assert run("report").stdout == output


def test_since_and_json(traffic, run, run_json):
    findings = run_json("report --since 1h")["findings"]
    assert [(each["verdict"], each["enforced"], each["tool"]) for each in findings] == [
        ("withhold", False, None),
        ("deny", False, "refund"),
    ]
    assert run_json("report --since 2999-01-01")["events"] == 0
    assert "since is not a valid time" in run("report --since yesterday", exit_code=1).stderr
