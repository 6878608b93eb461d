"""Real mem0ai on Chroma, with an OpenAI-compatible server on loopback."""

import inspect
import subprocess
import sys

import pytest

from governed_memory import GovernedMemoryError, Principal, Trust
from mem0_governed_memory import AsyncMemory, Memory, import_mem0

JANE = {"user_id": "jane"}
VARYING = ("id", "memory_id", "created_at", "updated_at", "score")


def comparable(value):
    if isinstance(value, list):
        return [comparable(item) for item in value]
    if isinstance(value, dict):
        return {key: type(item) if key in VARYING else comparable(item) for key, item in value.items()}
    return value


def session(m):
    talk = [
        {"role": "system", "content": "Be brief"},
        {"role": "user", "content": "I cycle to work", "name": "Jane"},
        {"role": "assistant", "content": "Wear a helmet"},
    ]
    added = m.add(talk, **JANE, agent_id="bot", run_id="r1", metadata={"n": 1, "user_id": "x"}, infer=False)
    first, second = (item["id"] for item in added["results"])
    yield added
    yield m.add("I like green tea", user_id="bob", run_id="r1")
    yield m.add("I like green tea", user_id="bob", run_id="r1", metadata={"ticket": 2})
    for _ in range(2):
        yield m.add({"role": "user", "content": "Be kind"}, agent_id="solo", infer=False)
    yield m.add("Lasts", run_id=" r2 ", infer=False, expiration_date="2999-01-01")
    yield m.add("Gone", run_id="r2", infer=False, expiration_date="2001-01-01")
    for filters in (JANE, {"user_id": "bob", "run_id": "r1"}, {"agent_id": "solo"}, {"run_id": "r2"}):
        yield m.get_all(filters=filters)
    yield m.search("cycle to work", filters=JANE, top_k=1)
    yield m.search("cycle to work", filters={**JANE, "role": "assistant", "n": {"gte": 1}})
    yield m.update(first, "I walk to work", metadata={"m": 2, "user_id": "bob"})
    yield m.update(first, data="I run to work", expiration_date="2999-01-01")
    yield m.get(first)
    yield m.delete(first)
    yield [m.get(first), m.get("unknown"), m.history("unknown"), m.get(second)]
    yield m.history(first)
    yield m.delete_all(**JANE)
    yield [m.get_all(filters=JANE), m.get_all(filters={"user_id": "bob"})]
    yield m.reset()
    yield m.get_all(filters={"user_id": "bob"})


def test_the_same_calls_give_the_same_results(real, configured):
    for theirs, ours in zip(session(real), session(configured), strict=True):
        assert comparable(ours) == comparable(theirs)


def test_the_same_mistakes_raise_the_same_types(real, configured, service):
    del service.replies["/chat/completions"]
    for mistake in [
        lambda m: m.add("tea"),
        lambda m: m.add(7, **JANE),
        lambda m: m.add("tea", **JANE, memory_type="other"),
        lambda m: m.add("tea", user_id="two words"),
        lambda m: m.add("tea", **JANE, timestamp=1),
        lambda m: m.add("tea", **JANE, expiration_date="soon"),
        lambda m: m.add("tea", **JANE),
        lambda m: m.search("tea"),
        lambda m: m.search(" ", filters=JANE),
        lambda m: m.search("tea", filters=JANE, threshold=2),
        lambda m: m.search("tea", filters=JANE, top_k=-1),
        lambda m: m.search("tea", filters=JANE, reference_date="2020-01-01"),
        lambda m: m.get_all(),
        lambda m: m.update("unknown", "tea"),
        lambda m: m.update("unknown"),
        lambda m: m.delete("unknown"),
        lambda m: m.delete_all(),
    ]:
        with pytest.raises(Exception, match=r".") as theirs:
            mistake(real)
        with pytest.raises(theirs.type) as ours:
            mistake(configured)
        assert isinstance(ours.value, GovernedMemoryError)
    assert configured.get_all(**JANE) == {"results": []}


def test_every_argument_of_mem0_is_accepted(mem0):
    for theirs, ours in ((mem0.Memory, Memory), (mem0.AsyncMemory, AsyncMemory)):
        for name, method in inspect.getmembers(theirs, inspect.isroutine):
            if not name.startswith("_"):
                wanted = inspect.signature(method).parameters.keys() - {"kwargs"}
                assert wanted <= inspect.signature(getattr(ours, name)).parameters.keys()
                assert inspect.iscoroutinefunction(method) == inspect.iscoroutinefunction(getattr(ours, name))


def test_custom_instructions_reach_the_model_and_a_bad_reply_stores_nothing(configured, service, mem0):
    service.replies["/chat/completions"] = "Sorry, no."
    with pytest.raises(mem0.exceptions.LLMError):
        configured.add("I like tea", **JANE)
    assert "Drinks only" in service.requests[-1][2]["messages"][0]["content"]
    assert configured.get_all(**JANE) == {"results": []}


def test_llama_index_memory_runs_on_the_shim(configured):
    from llama_index.core.llms import ChatMessage
    from llama_index.core.memory import Memory as History
    from llama_index.memory.mem0 import Mem0Memory

    def opened():
        return Mem0Memory(primary_memory=History.from_defaults(), context=JANE, client=configured)

    opened().put(ChatMessage(role="user", content="I like green tea"))
    assert "Likes green tea" in opened().get("what do I drink?")[0].content


def test_a_store_is_copied_into_a_tenant_as_unverified(real, m, memory):
    real.add("I like green tea", **JANE, metadata={"topic": "drinks"}, expiration_date="2999-01-01")
    real.add("Be kind", agent_id="bot", infer=False)
    import_mem0(real, memory, source="import", tenant="acme")
    [item] = m.get_all(**JANE)["results"]
    assert (item["memory"], item["expiration_date"]) == ("Likes green tea", "2999-01-01")
    assert item["metadata"]["topic"] == "drinks"
    records = memory.conversation(Principal("jane", tenant="acme", agent="bot")).list()
    assert [(record.source, record.label.trust) for record in records] == [("import", Trust.UNVERIFIED)] * 2


def test_importing_the_adapter_does_not_import_mem0():
    code = "import sys, mem0_governed_memory; assert 'mem0' not in sys.modules"
    subprocess.run([sys.executable, "-c", code], check=True)
