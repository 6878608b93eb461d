"""An application that changes only its import, and brings its store with it."""

import sys
from pathlib import Path

import pytest

from governed_memory import EmbedderError, InvalidInput
from governed_memory.index.embedders import SAMPLE_TEXT
from integrations_tests.cli.conftest import run, run_json  # noqa: F401
from mem0_governed_memory import Memory

API_EMBEDDER = "mem0:openai:text-embedding-3-small"
CONFIG = {"embedder": {"provider": "openai"}}


@pytest.fixture(autouse=True)
def openai(mem0, service, run, tmp_path, monkeypatch):  # noqa: F811
    """Mem0's default providers reach the local stand-in, and the default memory is this test's own."""
    monkeypatch.setenv("OPENAI_API_KEY", "none")
    monkeypatch.setenv("OPENAI_BASE_URL", service.url)
    monkeypatch.delenv("OPENAI_API_BASE", raising=False)
    monkeypatch.setenv("MEM0_DIR", str(tmp_path / "home"))


def found(m):
    return [item["memory"] for item in m.search("tea", filters={"user_id": "jane"}, top_k=3)["results"]]


def test_mem0s_quick_start_runs_with_only_the_import_changed(service):
    with Memory() as m:
        assert found(m) == [] and service.requests == []
        m.add([{"role": role, "content": "Tea"} for role in ("system", "user", "assistant")], user_id="jane")
        assert found(m) == ["Likes green tea"]
    assert [path for _, path, _ in service.requests] == ["/chat/completions"]


def test_with_no_key_or_with_a_memory_of_ones_own_no_model_is_called(service, memory, monkeypatch):
    with pytest.raises(InvalidInput, match="llm="):
        Memory(memory=memory).add("Tea", user_id="jane")
    monkeypatch.delenv("OPENAI_API_KEY")
    with (
        Memory({"governance": {"location": "other"}}) as m,
        pytest.raises(InvalidInput, match="OPENAI_API_KEY"),
    ):
        m.add("Tea", user_id="jane")
    assert service.requests == []


def test_the_applications_embedder_is_taken_once_after_an_import(real, run):  # noqa: F811
    real.add("Likes tea", user_id="jane", infer=False)
    run("import chroma --from mem0 --source import")
    with Memory(CONFIG) as m:
        assert found(m) == ["Likes tea"]
    assert "Likes tea" in run(f"search tea --user jane --embedder {API_EMBEDDER}").stdout
    with pytest.raises(EmbedderError, match="3-small"):
        Memory({"embedder": {"provider": "openai", "config": {"model": "other"}}})


def test_an_import_does_not_put_a_memorys_own_embedder_up_for_change(real, run, service):  # noqa: F811
    real.add("Likes tea", user_id="jane", infer=False)
    Path("notes.txt").write_text("Lives in Leeds.")
    run("import notes.txt --source user --user jane")
    run("import chroma --from mem0 --source import")
    service.requests.clear()
    with pytest.raises(EmbedderError, match="reindex"):
        Memory(CONFIG)
    assert [body["input"] for _, _, body in service.requests] == [[SAMPLE_TEXT]]


@pytest.mark.parametrize("name", [API_EMBEDDER, "their_app:config"])
def test_the_command_line_opens_a_memory_that_has_an_api_embedder(run, run_json, name):  # noqa: F811
    Path("their_app.py").write_text(f"config = {CONFIG | {'vector_store': {'provider': 'chroma'}}}")
    with Memory({**CONFIG, "governance": {"location": "memory"}}) as m:
        m.add("Likes tea", user_id="jane", infer=False)
    assert run_json(f"search tea --user jane --embedder {name}")["hits"][0]["text"] == "Likes tea"
    assert "size 64" in " ".join(run(f"doctor --embedder {name}").stdout.split())
    sys.modules.pop("their_app", None)


@pytest.mark.parametrize(
    ("name", "cause"), [("absent:embedder", "cannot be loaded"), ("mem0:absent:m", "provider")]
)
def test_an_embedder_that_cannot_be_loaded_is_one_line(run, name, cause):  # noqa: F811
    Path("notes.txt").write_text("Lives in Leeds.")
    [line] = run(
        f"import notes.txt --source user --user jane --embedder {name}", exit_code=1
    ).stderr.splitlines()
    assert cause in line and not Path("memory").exists()
