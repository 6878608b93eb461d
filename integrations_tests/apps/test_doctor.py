"""`doctor --agent` on deepagents, and on the example for LangGraph's server."""

import runpy
from pathlib import Path

import pytest
from langgraph.store.memory import InMemoryStore

from integrations_tests.authoring.conftest import doctor, run, run_json  # noqa: F401
from integrations_tests.scripted import ScriptedModel
from langgraph_governed_memory import govern, governed_backend

deepagents = pytest.importorskip("deepagents")
backends = deepagents.backends

FILES = {"namespace": lambda runtime: ("files",)}


@pytest.fixture
def location(tmp_path):
    return str(tmp_path / "memory")


@pytest.fixture
def agent(memory):
    def build(backend, **options):
        model = ScriptedModel(script=[])
        graph = deepagents.create_deep_agent(model, backend=backend, memory=["/AGENTS.md"], **options)
        return govern(graph, memory)

    return build


@pytest.mark.parametrize("kind", ["FilesystemBackend", "LocalShellBackend"])
def test_a_backend_on_the_disk_is_found_also_behind_a_route(doctor, agent, memory, tmp_path, kind):  # noqa: F811
    disk = getattr(backends, kind)(root_dir=tmp_path, virtual_mode=True)
    for backend in (disk, backends.CompositeBackend(governed_backend(memory), {"/work/": disk})):
        [finding] = doctor(agent(backend))
        assert f"is a stock {kind}." in finding and "governed_backend(memory)" in finding


def test_a_backend_on_langsmiths_hub_is_found(doctor, agent):  # noqa: F811
    [finding] = doctor(agent(backends.ContextHubBackend("-/notes", client=object())))
    assert "is a stock ContextHubBackend." in finding and "governed_backend(memory)" in finding


def test_a_backend_on_a_store_of_its_own_is_found_until_govern_redirects_it(doctor, agent):  # noqa: F811
    backend = backends.StoreBackend(store=InMemoryStore(), **FILES)
    findings = doctor(deepagents.create_deep_agent(ScriptedModel(script=[]), backend=backend))
    [finding] = [each for each in findings if "is a stock InMemoryStore." in each]
    assert "governed_backend(memory)" in finding
    assert doctor(agent(backend), passes=True) == []


def test_backends_that_keep_labels_pass(doctor, agent, memory):  # noqa: F811
    replaced = InMemoryStore()
    for backend in (
        governed_backend(memory),
        backends.StoreBackend(**FILES),
        backends.StoreBackend(store=replaced, **FILES),
    ):
        assert doctor(agent(backend, store=replaced), passes=True) == []


def test_files_in_the_graphs_state_are_an_input_to_name(doctor, memory):  # noqa: F811
    graph = deepagents.create_deep_agent(ScriptedModel(script=[]))
    [finding] = doctor(govern(graph, memory))
    assert "input key 'files'" in finding
    assert doctor(govern(graph, memory, inputs={"files": "import"}), passes=True) == []


def test_the_servers_example_has_no_gap(doctor, monkeypatch):  # noqa: F811
    monkeypatch.setenv("TOKENS", "{}")
    monkeypatch.setenv("MODEL", "scripted")
    monkeypatch.setattr("langchain.chat_models.init_chat_model", lambda name: ScriptedModel(script=[]))
    example = runpy.run_path(str(Path(__file__).parents[2] / "examples/langgraph_server/support.py"))
    with example["memory"]:
        assert doctor(example["graph"], passes=True) == []
