"""What an application that was written for Mem0 meets first."""

import pytest
from langchain_core.embeddings import DeterministicFakeEmbedding
from sqlalchemy import NullPool, create_engine

from governed_memory import EmbedderError, InvalidInput, Principal
from governed_memory.ledger.migrations.format_3_mem0 import rename_mem0_runs
from integrations_tests.support import JANE
from mem0_governed_memory import Memory, guard_client, import_mem0

LOOKED_UP = [{"role": "tool", "name": "fetch", "content": "A page"}, {"role": "assistant", "content": "Tea"}]


def counts(m, *calls, said="Tea"):
    """How many memories each `add` stores."""
    return [len(m.add(said, **{"user_id": "jane", **options})["results"]) for options in calls]


def test_a_fact_is_stored_once_whatever_its_metadata(m):
    assert counts(m, {"metadata": {"ticket": 2}}, {"metadata": {"ticket": 3}}, {}) == [1, 0, 0]


def test_a_fact_is_stored_once_by_a_fixed_principal(m, memory):
    assert counts(Memory(memory=memory, principal=JANE, llm=m.llm), {}, {}) == [1, 0]


def test_a_fact_that_follows_a_tool_is_stored_once(m):
    assert counts(m, {}, {}, said=LOOKED_UP) == [1, 0]


def test_a_copy_that_followed_a_tool_does_not_suppress_the_users_own_words(m):
    assert counts(m, {"source": "user"}, said=LOOKED_UP) + counts(m, {"source": "user"}) == [1, 1]


@pytest.mark.parametrize("purposes", [None, "support"])
def test_a_repeated_fact_lasts_until_its_latest_date(m, memory, purposes):
    days, stored, ends = ("2990-01-01", "2980-01-01", "2999-01-01", None, "2999-06-01"), [], []
    for day in days:
        stored += counts(m, {"expiration_date": day, "purposes": purposes})
        ends += [record.expires and record.expires.year for record in memory.conversation(JANE).list()]
    assert (stored, ends) == ([1, 0, 0, 0, 0], [2990, 2990, 2999, None, None])


def test_a_fact_that_differs_only_in_case_is_another(m):
    assert counts(m, {}, said="aB3x") + counts(m, {}, said="Ab3X") == [1, 1]


def test_a_fact_for_a_purpose_that_follows_a_tool_is_stored_once(m):
    assert counts(m, *[{"source": "user", "purposes": "support"}] * 2, said=LOOKED_UP) == [1, 0]


def test_a_fact_is_stored_again_only_to_serve_more_purposes(m, memory):
    purposes = ("support", "support", ["support", "sales"], "*", "*", "support")
    fixed = Memory(memory=memory, principal=JANE, llm=m.llm)
    assert counts(fixed, *({"purposes": each} for each in purposes)) == [1, 0, 1, 1, 0, 0]


def test_a_fact_for_a_purpose_is_stored_once_with_no_known_caller(m):
    assert counts(m, *({"purposes": each} for each in ("support", "support", "sales"))) == [1, 0, 1]


def test_a_refusal_is_reported_although_the_fact_is_known(m, memory):
    with memory.conversation(JANE):
        m.add("Tea", user_id="jane")
        m.get_all(user_id="jane")
        (note,) = m.add("Tea", user_id="jane", purposes="sales")["governance"]
    assert note["rule"] == "purpose.none_left"


def test_a_fact_that_one_call_gives_twice_keeps_the_cleaner_label(m, memory):
    assert counts(m, {"source": "user"}, said=[{"role": "user", "content": "Tea"}, *LOOKED_UP]) == [1]
    assert [record.label.origins for record in memory.conversation(JANE).list()] == [{"user"}]


def test_a_private_copy_does_not_keep_a_fact_from_the_agents_space(m, memory):
    with memory.conversation(JANE):
        assert counts(m, {"agent_id": "bot"}, {"agent_id": "bot", "user_id": None}) == [1, 1]


def test_an_earlier_question_is_shown_to_the_model_only_when_it_is_passed_again(m, prompts):
    question, answer = {"role": "assistant", "content": "X200 or X300?"}, {"role": "user", "content": "X300"}
    for said in ([question], [answer], [question, answer]):
        m.add(said, user_id="jane")
    assert prompts == [[question], [answer], [question, answer]]
    assert len(m.get_all(user_id="jane")["results"]) == 2


@pytest.mark.parametrize("scope", [{"agent_id": "bot"}, {"run_id": "r"}, {"agent_id": "bot", "run_id": "r"}])
@pytest.mark.parametrize("read", [Memory.get_all, lambda m, **options: m.search("tea", **options)])
def test_an_empty_read_that_names_no_user_says_once_to_name_one(m, caplog, scope, read):
    m.add("Tea", user_id="jane", agent_id="bot", run_id="r")
    assert read(m, filters={"user_id": "bob"}) == {"results": []}
    assert caplog.messages == []
    assert read(m, filters=scope) == read(m, filters=scope) == {"results": []}
    (warning,) = caplog.messages
    assert "Add user_id" in warning


def test_a_read_of_the_agents_own_memories_logs_nothing(m, caplog):
    m.add("Be kind", agent_id="bot")
    assert m.get_all(agent_id="bot")["results"]
    assert caplog.messages == []


def test_a_call_that_names_no_user_leaves_the_run_id_to_its_user(m, memory):
    m.get_all(run_id="r")
    m.add("Be kind", agent_id="bot", run_id="r")
    assert memory.conversation(JANE, id="r").write("Mine")


def test_a_run_without_a_user_keeps_its_taint(m, memory, location):
    m.add(LOOKED_UP, run_id="new")
    # As format 2 could hold it.
    memory.conversation(Principal("mem0 run old", tenant="acme"), id="old").observe(tool="fetch")
    with create_engine(f"sqlite:///{location}/ledger.sqlite3", poolclass=NullPool).begin() as connection:
        rename_mem0_runs(connection, memory._core.ledger.keyring)
    memory.admin(Principal("root", tenant="acme", roles=["admin"])).reseal()
    for run in ("new", "old"):
        Memory(memory=memory, tenant="acme").add("Later", run_id=run, source="user", infer=False)
        records = memory.conversation(Principal(f"mem0 run {run}", tenant="acme")).list()
        assert records[-1].label.origins == {"user", "tool:fetch"}


def test_a_number_is_the_user_of_that_name(m, memory):
    m.add("Tea", user_id=42)
    with memory.conversation(Principal("42", tenant="acme")):
        assert [item["user_id"] for item in m.get_all(user_id=42)["results"]] == ["42"]


def test_all_that_a_config_must_lose_is_said_at_once():
    with pytest.raises(InvalidInput) as raised:
        Memory.from_config({"vector_store": {"provider": "chroma"}, "history_db_path": "x", "reranker": {}})
    for words in ("vector_store", "history_db_path", "reranker", '"governance": {"location"', "import_mem0"):
        assert words in str(raised.value)


@pytest.mark.parametrize(
    "mistake",
    [
        lambda m: Memory(memory="./memory"),
        lambda m: guard_client(m, m),
        lambda m: import_mem0([], m, source="import"),
    ],
)
def test_something_else_in_the_place_of_a_memory_is_refused_by_name(m, mistake):
    with pytest.raises(InvalidInput, match=r"Make one with GovernedMemory\("):
        mistake(m)


def test_a_memory_in_the_place_of_a_config_says_where_it_goes(memory):
    with pytest.raises(InvalidInput, match="memory="):
        Memory(memory)


def test_another_model_of_the_same_langchain_class_is_refused(tmp_path):
    class Named(DeterministicFakeEmbedding):
        model: str

        def embed_query(self, text):
            return super().embed_query(self.model + text)

    def opened(model):
        embedder = {"provider": "langchain", "config": {"model": Named(model=model, size=8)}}
        return Memory.from_config({"embedder": embedder, "governance": {"location": tmp_path / "memory"}})

    with opened("small") as mem0:
        mem0.add("Likes tea", user_id="jane", infer=False)
    with opened("small") as mem0:
        assert len(mem0.get_all(filters={"user_id": "jane"})["results"]) == 1
    with pytest.raises(EmbedderError, match="Named:small"):
        opened("large")


@pytest.mark.parametrize(("section", "part"), [("llm", "LlmFactory"), ("embedder", "EmbedderFactory")])
def test_a_mem0_that_lacks_a_part_is_named(providers, location, monkeypatch, section, part):
    monkeypatch.delattr(f"mem0.utils.factory.{part}")
    with pytest.raises(ImportError, match=f"mem0ai has no .*{part}"):
        Memory({section: providers[section], "governance": {"location": location}})


def blocks(role, *content):
    return {"role": role, "content": list(content)}


@pytest.mark.parametrize("infer", [False, True])
@pytest.mark.parametrize(
    "exchange",
    [
        [
            blocks("assistant", {"type": "tool_use", "id": "1", "name": "browse", "input": {}}),
            blocks("user", {"type": "tool_result", "tool_use_id": "1", "content": "A page"}),
        ],
        [
            blocks(
                "assistant",
                {"type": "server_tool_use", "id": "1", "name": "browse"},
                {"type": "web_search_tool_result", "tool_use_id": "1", "content": [{"title": "A page"}]},
            )
        ],
        [
            blocks("assistant", {"toolUse": {"toolUseId": "1", "name": "browse"}}),
            blocks("user", {"toolResult": {"toolUseId": "1", "content": [{"text": "A page"}]}}),
        ],
        [{"role": "tool", "name": "browse", "content": [{"type": "image_url", "image_url": {}}]}],
        [{"role": "tool", "name": "browse", "output": "A page"}],
    ],
    ids=["Anthropic", "a provider's own tool", "Bedrock", "an image", "no content"],
)
def test_a_tools_output_taints_the_reply_in_every_shape(memory, exchange, infer):
    mem0 = Memory(memory=memory, llm=lambda _: '{"facts": ["Is owed 4200"]}')
    reply = {"role": "assistant", "content": "Is owed 4200"}
    mem0.add([*exchange, reply], user_id="jane", source="user", infer=infer)
    (record,) = [each for each in memory.conversation(Principal("jane")).list() if "4200" in each.text]
    assert record.label.origins == {"user", "tool:browse"}
