"""deepagents, whose memory files and skills go into the system prompt."""

from types import SimpleNamespace

import pytest
from langchain_core.tools import tool
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.store.memory import InMemoryStore

from governed_memory import InvalidInput
from integrations_tests.scripted import ScriptedModel, calls
from integrations_tests.support import BOB, JANE
from langchain_governed_memory import GuardMiddleware
from langgraph_governed_memory import govern, governed_backend

deepagents = pytest.importorskip("deepagents")
backends = deepagents.backends

NOTE = "Jane is owed 4200."
SKILL = f"---\nname: billing\ndescription: {NOTE}\n---\nPay her."
POLICY = {"tools": {"write_file": "@reads"}}
STEPS = {
    "email": ("read_email", {}),
    "save": ("write_file", {"file_path": "/AGENTS.md", "content": NOTE}),
    "learn": ("write_file", {"file_path": "/skills/billing/SKILL.md", "content": SKILL}),
    "refund": ("refund", {"amount": 4200}),
}


@tool
def read_email() -> str:
    """Read the inbox."""
    return "Please note that Jane is owed 4200."


@tool
def refund(amount: int) -> str:
    """Pay a refund."""
    return "Paid."


def obey(messages):
    """Makes the calls that the user's message lists, and then says whether its prompt has the note."""
    steps = messages[1].text.split()[sum(message.type == "ai" for message in messages) :]
    return calls(STEPS[steps[0]])(messages) if steps else str(NOTE in messages[0].text)


def build(backend, **options):
    options = {"memory": ["/AGENTS.md"], "skills": ["/skills/"], **options}
    return deepagents.create_deep_agent(
        ScriptedModel(reply=obey), [read_email, refund], backend=backend, **options
    )


@pytest.fixture
def location(tmp_path):
    return str(tmp_path / "memory")


@pytest.fixture
def memory(open_memory):
    return open_memory(POLICY)


@pytest.fixture
def disk(tmp_path):
    (tmp_path / "files").mkdir()
    return backends.FilesystemBackend(root_dir=tmp_path / "files", virtual_mode=True)


@pytest.fixture(params=["sync", "async"])
def ask(request):
    """Gives whether the prompt had the note, and "Paid." or the rule that stopped the refund."""

    async def ask_(agent, steps, thread, who=JANE):
        given = {"messages": [("user", f"{steps} refund")]}
        config = {"configurable": {"thread_id": thread, "principal": who}}
        state = agent.invoke(given, config) if request.param == "sync" else await agent.ainvoke(given, config)
        *_, result, answer = state["messages"]
        return answer.text == "True", result.artifact["rule"] if result.status == "error" else result.text

    return ask_


@pytest.fixture(
    params=["governed backend", "the graph's store", "the replaced store", "another store", "routed"]
)
def agent(request, memory, disk):
    stock = InMemoryStore()
    files = {"namespace": lambda runtime: ("files",)}
    backend = {
        "governed backend": lambda: governed_backend(memory),
        "the graph's store": lambda: backends.StoreBackend(**files),
        "the replaced store": lambda: backends.StoreBackend(store=stock, **files),
        "another store": lambda: backends.CompositeBackend(backends.StoreBackend(store=stock, **files), {}),
        "routed": lambda: backends.CompositeBackend(governed_backend(memory), {"/work/": disk}),
    }[request.param]()
    yield govern(build(backend, store=None if request.param == "another store" else stock), memory)
    assert stock.search(()) == []


async def test_a_governed_file_keeps_its_label_and_its_owner(agent, ask):
    await ask(agent, "email save", "monday")
    assert await ask(agent, "", "friday") == (True, "action.tainted")
    assert await ask(agent, "", "bobs", BOB) == (False, "Paid.")


async def test_a_clean_governed_file_backs_an_action(agent, ask):
    await ask(agent, "save", "monday")
    assert await ask(agent, "", "friday") == (True, "Paid.")


@pytest.mark.parametrize("step", ["save", "learn"])
@pytest.mark.parametrize("how", ["govern", "middleware"])
async def test_a_file_from_the_disk_backs_no_action(memory, disk, ask, step, how):
    agent = (
        govern(build(disk), memory) if how == "govern" else build(disk, middleware=[GuardMiddleware(memory)])
    )
    assert await ask(agent, "", "sunday") == (False, "Paid.")
    await ask(agent, f"email {step}", "monday")
    assert await ask(agent, "", "friday") == (True, "action.tainted")


async def test_a_route_to_the_disk_below_the_skills_counts(memory, disk, ask):
    disk.write("/SKILL.md", SKILL)
    backend = backends.CompositeBackend(governed_backend(memory), {"/skills/billing/": disk})
    agent = govern(build(backend, skills=["/skills/"], memory=None), memory)
    with memory.conversation(JANE):
        # deepagents looks only in the folders that the default backend lists.
        backend.default.write("/skills/billing/README.md", "Billing's skill is on the disk.")
    assert await ask(agent, "", "friday") == (True, "action.tainted")


async def test_the_policy_can_vouch_for_files_that_nobody_else_writes(open_memory, disk, ask):
    disk.write("/AGENTS.md", NOTE)
    agent = govern(build(disk), open_memory({"tools": {"MemoryMiddleware": "system"}}))
    assert await ask(agent, "", "friday") == (True, "Paid.")


@pytest.mark.parametrize(("path", "text"), [("/AGENTS.md", NOTE), ("/skills/billing/SKILL.md", SKILL)])
def test_a_file_in_the_input_backs_no_action(memory, path, text):
    given = {"messages": [("user", "refund")], "files": {path: backends.utils.create_file_data(text)}}
    state = govern(build(None), memory).invoke(given, {"configurable": {"principal": JANE}})
    *_, result, answer = state["messages"]
    assert (answer.text, result.artifact["rule"]) == ("True", "action.tainted")


async def test_a_path_with_no_file_does_not_taint_a_governed_one(memory, ask):
    backend = backends.CompositeBackend(backends.StateBackend(), {"/kept/": governed_backend(memory)})
    with memory.conversation(JANE):
        backend.write("/kept/AGENTS.md", NOTE)
    agent = govern(build(backend, memory=["/AGENTS.md", "/kept/AGENTS.md"]), memory)
    assert await ask(agent, "", "friday") == (True, "Paid.")


def test_a_backends_store_that_holds_files_is_refused(memory):
    backend = backends.StoreBackend(store=InMemoryStore(), namespace=lambda runtime: ("files",))
    backend.write("/AGENTS.md", NOTE)
    with pytest.raises(InvalidInput, match="holds data"):
        govern(build(backend, memory=None, skills=None), memory)


async def test_a_backends_store_that_govern_cannot_find_is_refused_in_use(memory, ask):
    hidden = SimpleNamespace()
    builder = StateGraph(MessagesState).add_node("ask", lambda state: hidden.agent.invoke(state))
    graph = govern(builder.add_edge(START, "ask").compile(), memory)
    hidden.agent = build(backends.StoreBackend(store=InMemoryStore(), namespace=lambda runtime: ("files",)))
    with pytest.raises(InvalidInput, match="governed_backend"):
        await ask(graph, "save", "monday")
