"""`policy init --agent` and `doctor --agent`, on agents of the real frameworks."""

import sys
import tomllib
from pathlib import Path

import pytest

from governed_memory import GovernedMemory

AGENTS = "integrations_tests.authoring.sample_agents"


@pytest.fixture(autouse=True)
def own_import_path(monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))


@pytest.fixture
def findings(run_json):
    def not_ok(name, exit_code=1):
        checks = run_json(f"doctor --agent {AGENTS}:{name}", exit_code=exit_code)["checks"]
        return [f"{each['check']}: {each['message']}" for each in checks if each["status"] != "ok"]

    return not_ok


@pytest.mark.parametrize(
    "name", ["FUNCTIONS", "stock", "governed", "with_mail_as_input", "llama", "guarded_llama", "openai"]
)
def test_init_finds_the_tools_and_their_arguments(run, name):
    policy = tomllib.loads(run(f"policy init --agent {AGENTS}:{name}").stdout)
    assert policy["tools"].keys() == {"send_email", "search_contacts"}
    assert policy["actions"]["send_email"]["arguments"] == {
        "to": {"from": ["user", "contact_directory"], "required": True},
        "body": {"links_from": ["user"]},
    }


def test_an_agent_in_the_working_folder_or_a_file(run):
    Path("src").mkdir()
    for file in ("desk_agent.py", "src/desk_file.py"):
        Path(file).write_text("def pay(amount): ...\ntools = [pay]\nnumber = 1\n")
    for reference in ("desk_agent:tools", "src/desk_file.py:tools"):
        assert "pay" in tomllib.loads(run(f"policy init --agent {reference}").stdout)["tools"]
    assert "AttributeError" in run("policy init --agent desk_agent:missing", exit_code=1).stderr
    assert "this is a int" in run("doctor --agent desk_agent:number", exit_code=1).stderr
    assert "MODULE:ATTRIBUTE" in run("doctor --agent desk_agent", exit_code=2).stderr


def test_a_stock_graph_has_unguarded_tools_a_store_and_a_saver(findings):
    tools, *storage = findings("stock")
    assert "agent.tools" in tools and "send_email, search_contacts" in tools
    assert sorted(each.split(".", 3)[2] for each in storage) == [
        "checkpointer is a stock InMemorySaver",
        "store is a stock InMemoryStore",
    ]


@pytest.mark.parametrize("name", ["governed", "guarded_llama"])
def test_a_governed_agent_has_no_gap(findings, name):
    assert findings(name, exit_code=0) == []


def test_stores_in_a_closure_or_a_global_and_a_mistyped_rule_are_found(findings):
    closure, global_, rule = findings("with_hidden_stores")
    assert "'notes' of recall() is a stock InMemoryStore" in closure
    assert "'HANDBOOK' of recall() is a stock InMemoryVectorStore" in global_
    assert "'too', which no matching tool has" in rule


def test_an_input_key_is_a_gap_until_its_source_is_named(findings):
    [gap] = findings("with_mail_as_input")
    assert gap.startswith("agent.input") and "'mail'" in gap
    assert findings("with_declared_input", exit_code=0) == []


@pytest.mark.parametrize("name", ["llama", "openai"])
def test_another_frameworks_unguarded_tools(findings, name):
    [gap] = findings(name)
    assert "send_email" in gap and "search_contacts" in gap


@pytest.mark.parametrize("how", ["as_tool", "handoff", "list"])
def test_the_tools_of_an_openai_agents_other_agents_are_checked(doctor, how):
    from agents import Agent, function_tool, handoff

    from openai_agents_governed_memory import guard_tools

    def desk(tools):
        billing = Agent(name="billing", tools=tools)
        if how == "handoff":
            return Agent(name="desk", handoffs=[handoff(billing)])
        asking = guard_tools([billing.as_tool("ask", "Ask.")], memory)
        return asking if how == "list" else Agent(name="desk", tools=asking)

    refund = function_tool(lambda: "Paid.", name_override="refund")
    with GovernedMemory(":memory:") as memory:
        [gap] = doctor(desk([refund]))
        assert "output: refund." in gap
        assert doctor(desk(guard_tools([refund], memory)), passes=True) == []
