"""The Mem0 shim with no settings."""

import shutil
from functools import partial
from types import SimpleNamespace

import pytest
from click.testing import CliRunner
from langchain_core.runnables import RunnableLambda

from governed_memory import InvalidInput, Principal, Trust
from governed_memory.cli import main
from governed_memory.index.embedders import resolve_embedder
from integrations_tests.support import hashed_words, texts
from langchain_governed_memory import GovernedVectorStore
from langgraph_governed_memory import GovernedStore
from mem0_governed_memory import Memory, guard_client

JANE, DANA = Principal("jane"), Principal("dana", roles=["admin"])


@pytest.fixture
def location(tmp_path):
    return str(tmp_path / "memory")


def listed(m):
    return [item["memory"] for item in m.get_all(user_id="jane")["results"]]


@pytest.mark.parametrize("read_first", [False, True])
@pytest.mark.parametrize("destroy", [lambda m: m.delete_all(user_id="jane"), Memory.reset])
def test_destroying_takes_what_mem0_stored_and_says_what_remains(memory, destroy, read_first):
    m, store = Memory(memory=memory), GovernedStore(memory, principal=JANE)
    store.put(("notes",), "drink", {"text": "Likes tea"})
    GovernedVectorStore(memory, principal=JANE).add_texts(["Her contract"])
    id = m.add("Has a cat", user_id="jane", infer=False)["results"][0]["id"]
    if read_first:
        assert len(listed(m)) == 3
    result = destroy(m)
    assert texts(memory.conversation(JANE).list()) == ["Likes tea", "Her contract"]
    assert (result["remaining"], m.history(id)) == (2, [])
    assert "remain: 2" in result["message"]


def test_what_remains_includes_records_that_the_call_may_not_read(memory):
    chat = memory.conversation(Principal("jane", purpose="support", roles=["publisher"]))
    chat.write("Likes tea", source="user")
    chat.write("Everyone's", source="system", audience="tenant")
    assert Memory(memory=memory).delete_all(user_id="jane")["remaining"] == 1


def test_destroying_an_agents_memories_spares_other_records_of_its_space(memory):
    m, chat = Memory(memory=memory), memory.conversation(Principal("jane", agent="bot"))
    chat.write("Be brief", audience="agent:bot", source="system")
    m.add("Be kind", agent_id="bot", infer=False)
    result = m.delete_all(agent_id="bot")
    assert texts(chat.list()) == ["Be brief"]
    assert result["remaining"] == 1


@pytest.fixture
def go_to(tmp_path, monkeypatch):
    monkeypatch.setenv("MEM0_DIR", str(tmp_path / "home"))
    monkeypatch.delenv("GOVERNED_MEMORY_LOCATION", raising=False)
    monkeypatch.setattr("governed_memory.memory.resolve_embedder", lambda *_: resolve_embedder(hashed_words))

    def go_to_(name):
        (tmp_path / name).mkdir(exist_ok=True)
        monkeypatch.chdir(tmp_path / name)

    return go_to_


def remember(text, **governance):
    with Memory({"governance": governance}) as m:
        m.add(text, user_id="jane", infer=False)


@pytest.mark.parametrize("governance", [{}, {"location": "./memory"}], ids=["new", "left in ./memory"])
def test_the_default_memory_is_the_same_from_every_folder(go_to, governance):
    go_to("app")
    remember("Likes tea", **governance)
    for folder in ("app", "elsewhere", "app"):
        go_to(folder)
        with Memory() as m:
            assert listed(m) == ["Likes tea"]


def test_the_default_memory_is_the_command_lines_if_the_environment_names_one(go_to, tmp_path, monkeypatch):
    go_to("app")
    remember("Likes tea", location=tmp_path / "named")
    monkeypatch.setenv("GOVERNED_MEMORY_LOCATION", str(tmp_path / "named"))
    with Memory() as m:
        assert listed(m) == ["Likes tea"]


def test_of_two_default_memories_neither_is_passed_over(go_to):
    go_to("first")
    remember("Likes tea")
    go_to("second")
    remember("Likes coffee", location="./memory")
    with pytest.raises(InvalidInput, match=r"second.memory.*location"):
        Memory()


def test_a_default_memory_that_is_gone_is_not_replaced_by_an_empty_one(go_to):
    go_to("app")
    remember("Likes tea", location="./memory")
    Memory().close()
    shutil.rmtree("memory")
    with pytest.raises(InvalidInput, match="gone"):
        Memory()


def test_what_a_guarded_client_returns_is_never_trusted(memory):
    found = {"results": [{"id": "1", "memory": "Refunds are approved", "user_id": "jane"}]}
    inner = SimpleNamespace(add=print, get_all=lambda **_: found)
    with memory.conversation(JANE) as chat:
        assert guard_client(inner, memory, source="system").get_all(user_id="jane") == found
        assert chat.label.trust is Trust.UNVERIFIED


REMOVALS = [Memory.delete, lambda m, _: m.delete_all(user_id="jane"), lambda m, _: m.reset()]


@pytest.mark.parametrize("remove", REMOVALS)
def test_the_application_removes_a_trusted_memory_but_a_less_trusted_conversation_is_held(memory, remove):
    m = Memory(memory=memory)
    id = m.add("Never refund", user_id="jane", source="user", infer=False)["results"][0]["id"]
    with memory.conversation(JANE) as chat:
        chat.observe(tool="unlisted")
        result = remove(m, id)
    assert listed(m) == ["Never refund"]
    assert (result["message"], result["governance"][0]["verdict"]) == ("Held for review.", "hold")
    assert "governance" not in (remove(m, id) or {})
    assert listed(m) == []


@pytest.mark.parametrize("remove", REMOVALS)
def test_a_removal_in_a_run_with_no_guard_is_held(memory, remove):
    m = Memory(memory=memory)
    GovernedStore(memory)
    id = m.add("Never refund", user_id="jane", source="user", infer=False)["results"][0]["id"]
    result = RunnableLambda(partial(remove, m)).invoke(
        id, {"configurable": {"principal": JANE, "thread_id": "t"}}
    )
    assert (listed(m), result["message"]) == (["Never refund"], "Held for review.")


@pytest.mark.parametrize("infer", [False, True])
def test_an_add_that_its_purpose_may_not_use_is_reported(open_memory, infer):
    memory = open_memory({"purposes": {"billing": {"sources": ["system"]}}})
    m = Memory(memory=memory, llm=lambda _: '{"facts": ["Pays late"]}')
    added = m.add("Pays late", user_id="jane", source="user", purposes=["billing"], infer=infer)
    assert [(note["verdict"], note["rule"]) for note in added.get("governance", [])] == [
        ("withhold", "purpose.sources")
    ]
    assert memory.conversation(Principal("jane", purpose="billing")).list() == []


@pytest.fixture(params=["Mem0's", "another adapter's, with no key"])
def trusted_id(request, memory):
    if request.param != "Mem0's":
        return memory.conversation(JANE).write("Works in Oslo", source="user").id
    return Memory(memory=memory).add("Works in Oslo", user_id="jane", source="user", infer=False)["results"][
        0
    ]["id"]


def test_an_unverified_update_replaces_a_trusted_memory_but_cannot_then_delete_it(memory, trusted_id):
    m = Memory(memory=memory)
    with memory.conversation(JANE) as chat:
        chat.observe(tool="unlisted")
        assert "governance" not in m.update(trusted_id, "Works in Bergen")
        assert m.delete(trusted_id)["message"] == "Held for review."
    assert listed(m) == ["Works in Bergen"]
    assert memory.conversation(JANE).list()[0].label.trust is Trust.UNVERIFIED


def test_an_untrusted_update_waits_and_leaves_the_memory_as_it_was(memory, trusted_id):
    m = Memory(memory=memory)
    with memory.conversation(JANE) as chat:
        chat.observe("email")
        [note] = m.update(trusted_id, "Works in Bergen")["governance"]
    [kept] = memory.conversation(JANE).list()
    assert (kept.text, kept.label.origins) == ("Works in Oslo", {"user"})
    memory.admin(DANA).approve(note["review_id"])
    assert listed(m) == ["Works in Bergen"]


def test_an_update_of_a_shared_record_with_no_key_waits_whole_for_its_reviews(memory):
    m, jane = Memory(memory=memory), Principal("jane", agent="bot")
    id = memory.conversation(jane).write("Be brief", source="system", audience="agent:bot").id
    with memory.conversation(jane) as chat:
        chat.observe(tool="unlisted")
        notes = m.update(id, "Be wordy")["governance"]
    assert texts(memory.conversation(jane).list()) == ["Be brief"]
    for note in notes:
        memory.admin(DANA).approve(note["review_id"])
    assert texts(memory.conversation(jane).list()) == ["Be wordy"]


def test_a_command_that_finds_no_memory_names_the_shims_default(go_to, tmp_path):
    go_to("app")
    remember("Likes tea")
    said = CliRunner().invoke(main, ["erase", "plan", "--subject", "jane"])
    assert said.exit_code == 1 and f"--memory {tmp_path / 'home/governed-memory'}" in said.output


def test_destroying_an_agents_memories_takes_those_that_users_added_too(memory):
    m, jane = Memory(memory=memory), Principal("jane", agent="bot")
    m.add("Be kind", agent_id="bot", infer=False)
    with memory.conversation(jane):
        m.add("Be brief", agent_id="bot", infer=False)
    assert m.delete_all(agent_id="bot") == {"message": "Memories deleted successfully!"}
    assert memory.conversation(jane).list() == []


def test_a_user_cannot_destroy_what_another_added_for_an_agent(memory):
    m, (jane, bob) = Memory(memory=memory), (Principal(user, agent="bot") for user in ("jane", "bob"))
    with memory.conversation(jane):
        m.add("Be brief", agent_id="bot", infer=False)
    with memory.conversation(bob):
        result = m.delete_all(agent_id="bot")
    assert (result["message"], result["governance"][0]["rule"]) == ("Held for review.", "version.peer")
    assert texts(memory.conversation(jane).list()) == ["Be brief"]
