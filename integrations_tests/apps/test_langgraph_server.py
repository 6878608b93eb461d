"""The example, on the real `langgraph dev`."""

import json
import os
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import httpx
import psutil
import pytest

pytest.importorskip("langgraph_cli")
pytestmark = pytest.mark.slow

ROOT = Path(__file__).parents[2]
EXAMPLE = ROOT / "examples/langgraph_server"
SCRIPTED = """
from dataclasses import dataclass
from typing import TypedDict

from langgraph.graph import START, StateGraph

from integrations_tests.scripted import ScriptedModel, calls
from langchain_governed_memory import GuardMiddleware

STEPS = {
    "email": ("read_email", {}),
    "save": ("save_note", {"text": "Jane is owed 4200"}),
    "recall": ("recall_notes", {"query": "owed"}),
    "refund": ("refund", {"amount": 4200}),
}


def obey(messages):
    last = max(at for at, message in enumerate(messages) if message.type == "human")
    steps = messages[last].text.split()[sum(message.type == "ai" for message in messages[last:]) :]
    return calls(STEPS[steps[0]])(messages) if steps else "Done."


model = ScriptedModel(reply=obey)
"""
MORE_GRAPHS = """
middleware = create_agent(model, tools, middleware=[GuardMiddleware(memory)])
unguarded = create_agent(model, tools)


def unguarded_factory():
    return unguarded


def factory():
    return govern(create_agent(model, tools), memory)


@dataclass
class Invoice:
    total: int


class Billing(TypedDict):
    invoice: Invoice


def add_one(state):
    return {"invoice": Invoice(state["invoice"].total + 1 if "invoice" in state else 1)}


billing = govern(StateGraph(Billing).add_node(add_one).add_edge(START, "add_one").compile(), memory)
"""
AGENTS = ["support", "factory", "middleware"]


@contextmanager
def serving(folder, port, graphs=(*AGENTS, "billing", "unguarded_factory"), without=()):
    source = (EXAMPLE / "support.py").read_text()
    scripted = source.replace('model = init_chat_model(os.environ["MODEL"])', SCRIPTED)
    (folder / "support.py").write_text(scripted + MORE_GRAPHS)
    config = json.loads((EXAMPLE / "langgraph.json").read_text())
    known = config["graphs"]
    config["graphs"] = {name: known.get(name, f"support:{name}") for name in graphs}
    (folder / "langgraph.json").write_text(json.dumps({k: v for k, v in config.items() if k not in without}))
    settings = {
        "TOKENS": json.dumps({user: user for user in ("jane", "bob", "carol", "dan")}),
        "PYTHONPATH": os.pathsep.join([str(ROOT), os.environ.get("PYTHONPATH", "")]),
        "LANGGRAPH_CLI_NO_ANALYTICS": "1",
        "LANGGRAPH_NO_VERSION_CHECK": "1",
    }
    inherited = {name: value for name, value in os.environ.items() if not name.endswith("_KEY")}
    command = [Path(sys.executable).with_name("langgraph"), "dev", "--no-browser", "--no-reload"]
    with (folder / "log").open("w") as log:
        command += ["--host", "127.0.0.1", "--port", str(port)]
        process = psutil.Popen(
            command, cwd=folder, env=inherited | settings, stdout=log, stderr=subprocess.STDOUT
        )
    try:
        with httpx.Client(base_url=f"http://127.0.0.1:{port}", timeout=60, trust_env=False) as client:
            wait_for(client, process, folder / "log")
            yield lambda user: User(client, user)
    finally:
        with suppress(psutil.NoSuchProcess):
            for each in (*process.children(recursive=True), process):
                each.kill()
        process.wait()


def wait_for(client, process, log):
    for _ in range(600):
        assert process.poll() is None and "startup failed" not in log.read_text(), log.read_text()
        with suppress(httpx.TransportError):
            if client.get("/ok").is_success:
                return
        time.sleep(0.2)
    pytest.fail(log.read_text())


class User:
    def __init__(self, client, name):
        self.client, self.headers = client, {"Authorization": f"Bearer {name}"}

    def send(self, method, path, body=None):
        return self.client.request(method, path, json=body, headers=self.headers)

    def call(self, method, path, body=None):
        response = self.send(method, path, body).raise_for_status()
        return response.json() if response.content else None

    def thread(self):
        return f"/threads/{self.call('POST', '/threads', {})['thread_id']}"

    def run(self, steps, graph="support", thread=None, **more):
        body = {"assistant_id": graph, "input": {"messages": [{"role": "user", "content": steps}]}, **more}
        return self.send("POST", f"{thread or self.thread()}/runs/wait", body).json()

    def last_result(self, *arguments, **options):
        return self.run(*arguments, **options)["messages"][-2]["content"]


@pytest.fixture(scope="module")
def as_(tmp_path_factory, free_port):
    with serving(tmp_path_factory.mktemp("governed"), free_port()) as user:
        yield user


@pytest.mark.parametrize("graph", AGENTS)
def test_mondays_email_pays_nothing_on_friday_and_reaches_nobody_else(as_, graph):
    as_("jane").run("email save", graph)
    *_, recalled, _, refusal, _ = as_("jane").run("recall refund", graph)["messages"]
    assert "owed 4200" in recalled["content"]
    assert refusal["artifact"]["rule"] == "action.tainted"
    assert as_("bob").last_result("recall", graph) == "No notes."


def test_a_clean_note_backs_a_refund(as_):
    as_("carol").run("save")
    assert as_("carol").last_result("recall refund") == "Paid 4200."


def test_a_client_cannot_name_another_caller(as_):
    as_("jane").run("save")
    result = as_("bob").run("recall", config={"configurable": {"principal": {"user": "jane"}}})
    assert result["__error__"]["error"] == "IdentityError"


def test_the_store_routes_act_as_their_caller(as_):
    dan, item = as_("dan"), {"namespace": ["drinks"], "key": "morning"}
    dan.call("PUT", "/store/items", item | {"value": {"text": "Tea"}})
    assert dan.call("GET", "/store/items?namespace=drinks&key=morning")["value"] == {"text": "Tea"}
    assert dan.call("POST", "/store/namespaces", {})["namespaces"] == [["drinks"]]
    search = ("POST", "/store/items/search", {"namespace_prefix": ["drinks"]})
    assert (len(dan.call(*search)["items"]), as_("bob").call(*search)["items"]) == (1, [])
    dan.call("DELETE", "/store/items", item)
    assert dan.call(*search)["items"] == []


def test_a_thread_can_be_read_updated_copied_and_deleted(as_):
    jane = as_("jane")
    jane.run("email", thread=(thread := jane.thread()))
    jane.call("POST", f"{thread}/state", {"values": {"messages": [{"role": "ai", "content": "Noted."}]}})
    assert jane.call("GET", f"{thread}/state")["values"]["messages"][-1]["content"] == "Noted."
    assert len(jane.call("POST", f"{thread}/history", {"limit": 10})) > 2
    assert as_("bob").send("GET", f"{thread}/state").status_code == 404
    copy = f"/threads/{jane.call('POST', f'{thread}/copy', {})['thread_id']}"
    assert "action.tainted" in jane.last_result("refund", thread=copy)
    jane.call("DELETE", thread)
    jane.call("POST", "/threads", {"thread_id": thread.removeprefix("/threads/")})
    first, *_, paid, _ = jane.run("refund", thread=thread)["messages"]
    assert (first["content"], paid["content"]) == ("refund", "Paid 4200.")


def test_the_states_own_classes_come_back(as_):
    thread, run = as_("jane").thread(), {"assistant_id": "billing", "input": {}}
    totals = [as_("jane").call("POST", f"{thread}/runs/wait", run)["invoice"]["total"] for _ in range(2)]
    assert totals == [1, 2]


BAD_SET_UPS = [
    ("support", "store", "Name a GovernedStore in langgraph.json"),
    ("support", "checkpointer", "Name a GovernedCheckpointer in langgraph.json"),
    ("middleware", "store", "Name a GovernedStore in langgraph.json"),
    ("middleware", "checkpointer", "Name a GovernedCheckpointer in langgraph.json"),
    ("unguarded", None, "a graph that has no guard"),
]


@pytest.mark.parametrize(("graph", "without", "reason"), BAD_SET_UPS)
def test_a_server_that_is_governed_in_part_does_not_start(tmp_path, free_port, graph, without, reason):
    with pytest.raises(AssertionError, match=reason), serving(tmp_path, free_port(), [graph], [without]):
        pass


@pytest.mark.parametrize("part", ["store", "checkpointer"])
def test_a_factorys_graph_does_not_run_on_the_servers_own_store_or_saver(tmp_path, free_port, part):
    with serving(tmp_path, free_port(), ["factory"], without=[part]) as as_:
        assert f"Name a Governed{part.capitalize()} in langgraph.json" in str(
            as_("jane").run("save", "factory")
        )


def test_a_factorys_graph_does_not_run_without_a_guard(as_):
    assert "a graph that has no guard" in str(as_("jane").run("refund", "unguarded_factory"))
