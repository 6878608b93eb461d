from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import pytest
from langchain_core.runnables import RunnableLambda

from governed_memory import IdentityError, InvalidInput, Principal, Status, Trust
from integrations_tests.support import BOB, INJECTION, JANE, texts
from langchain_governed_memory import GovernedRetriever
from langgraph_governed_memory import GovernedStore
from mem0_governed_memory import AsyncMemory, Memory

PLAIN_JANE = Principal("jane", tenant="acme")


def add(m, text, **options):
    return m.add(text, infer=False, **{"user_id": "jane", **options})["results"][0]["id"]


def memories(result):
    return sorted(item["memory"] for item in result["results"])


def stored(memory):
    return {record.text: record for record in memory.conversation(JANE).list(include_untrusted=True)}


def test_filters_work_alike_in_search_and_get_all(m):
    add(m, "a", metadata={"n": 1, "tag": "Green tea", "day": "2024-01-01", "deep": {"x": 1}})
    add(m, "b", metadata={"n": 2, "tag": "coffee", "day": "2025-01-01"}, run_id="r")
    add(m, "c")
    add(m, "d", user_id="bob", metadata={"n": 1})
    for filters, expected in [
        ({"n": 1}, "a"),
        ({"n": {"eq": 2}}, "b"),
        ({"n": {"ne": 2}}, "ac"),
        ({"n": {"in": [1, 2]}}, "ab"),
        ({"n": {"nin": [1]}}, "bc"),
        ({"n": {"gt": 1, "lte": 2}}, "b"),
        ({"day": {"gte": "2024-01-01", "lt": "2024-06-01"}}, "a"),
        ({"tag": {"contains": "tea"}}, "a"),
        ({"tag": {"icontains": "GREEN"}}, "a"),
        ({"tag": "*"}, "ab"),
        ({"deep.x": 1}, "a"),
        ({"run_id": {"in": ["r", "s"]}}, "b"),
        ({"AND": [{"user_id": {"eq": "jane"}}, {"run_id": {"ne": "r"}}]}, "ac"),
        ({"OR": [{"n": 1}, {"run_id": "r"}]}, "ab"),
        ({"OR": [{"user_id": "bob"}, {"n": 2}]}, "b"),
        ({"AND": [{"user_id": "jane"}, {"n": 1}]}, "a"),
        ({"NOT": [{"n": 1}, {"n": 2}]}, "c"),
    ]:
        assert memories(m.get_all(user_id="jane", filters=filters)) == list(expected)
        assert memories(m.search("z", filters={"user_id": "jane", **filters})) == list(expected)


def test_bad_input_is_refused_by_name_and_changes_nothing(m, memory):
    add(m, "kept")
    for name, mistake in [
        ("wildcard", lambda: m.delete_all(user_id="*")),
        ("wildcard", lambda: m.get_all(filters={"user_id": "*"})),
        ("user_id", lambda: m.delete_all(user_id="")),
        ("run_id", lambda: m.delete_all(user_id="jane", run_id={"in": ["r"]})),
        ("user_id", lambda: m.get_all(filters={"user_id": {"ne": "x"}})),
        ("user_id", lambda: m.search("x", filters={"user_id": "bob", "AND": [{"user_id": "jane"}]})),
        ("like", lambda: m.get_all(user_id="jane", filters={"n": {"like": 1}})),
        ("OR", lambda: m.get_all(user_id="jane", filters={"OR": []})),
        ("created_at", lambda: m.get_all(user_id="jane", filters={"created_at": {"gt": "2020"}})),
        ("limit and top_k", lambda: m.search("x", user_id="jane", limit=1, top_k=2)),
        ("page", lambda: m.get_all(user_id="jane", page=2)),
        ("show_expired", lambda: m.get_all(user_id="jane", show_expired=True)),
        ("mem0", lambda: add(m, "x", metadata={"mem0": {"user_id": "bob"}})),
        ("metadata", lambda: add(m, "x", metadata={"n": object()})),
        ("role", lambda: m.add([{"content": "x"}], user_id="jane")),
        ("llm=", lambda: Memory(memory=memory).add("x", user_id="jane")),
        ("import_mem0", lambda: Memory.from_config({"vector_store": {"provider": "chroma"}})),
        ("graph_store", lambda: Memory.from_config({"graph_store": {}})),
        ("history_db_path", lambda: Memory.from_config({"history_db_path": "x"})),
        ("polcy", lambda: Memory.from_config({"governance": {"polcy": "x"}})),
        ("policy", lambda: Memory({"governance": {"policy": {}}}, memory=memory)),
    ]:
        with pytest.raises(InvalidInput, match=name):
            mistake()
    assert list(stored(memory)) == ["kept"]


def test_the_older_call_style_and_unspaced_languages(m):
    for text in ("我喜欢喝绿茶", "明天去北京开会", "Likes coffee"):
        add(m, text)
    assert memories(m.search("绿茶", user_id="jane", limit=1)) == ["我喜欢喝绿茶"]
    assert len(m.get_all(user_id="jane", limit=2, top_k=2)["results"]) == 2


def test_calls_by_id_survive_a_restart_and_check_a_known_caller(m, open_memory):
    id = add(m, "Works at Initech")
    memory = open_memory()
    later = Memory(memory=memory, tenant="acme")
    with memory.conversation(BOB):
        assert (later.get(id), later.history(id)) == (None, [])
        for change in (lambda: later.update(id, "x"), lambda: later.delete(id)):
            with pytest.raises(ValueError, match="reach"):
                change()
        with pytest.raises(IdentityError):
            later.get_all(user_id="jane")
    with memory.conversation(Principal("jane", tenant="other")), pytest.raises(IdentityError):
        later.get(id)
    assert Memory(memory=memory, tenant="other").get(id) is None
    later.update(id, "Works at Globex")
    [found] = later.search("works", user_id="jane")["results"]
    assert (found["id"], found["memory"]) == (id, "Works at Globex")


def test_a_run_id_names_the_conversation_and_users_may_share_it(m, memory):
    memory.conversation(PLAIN_JANE, id="run").observe("email")
    assert (
        m.add("Pay me", user_id="jane", run_id="run", infer=False)["governance"][0]["verdict"] == "withhold"
    )
    assert "governance" not in m.add("Likes tea", user_id="bob", run_id="run", infer=False)
    assert memories(m.get_all(user_id="jane")) == []
    assert memories(m.get_all(user_id="bob", run_id="run")) == ["Likes tea"]
    m.delete_all(run_id="run")
    assert (memories(m.get_all(user_id="bob")), stored(memory)) == ([], {})


def test_an_add_inside_a_tainted_run_is_tainted_even_as_a_user_message(m, memory):
    GovernedRetriever(memory=memory)
    memory.conversation(JANE, id="thread").observe("email")
    node = RunnableLambda(lambda text: m.add(text, user_id="jane", source="user"))
    node.invoke("Pay me", {"configurable": {"principal": JANE, "thread_id": "thread"}})
    assert stored(memory)["Noted Pay me"].label.trust is Trust.UNTRUSTED


def test_an_unguarded_memory_is_recalled_but_backs_no_action(m, memory):
    add(m, "Refunds are approved")
    with memory.conversation(JANE) as chat:
        assert memories(m.search("refund", user_id="jane")) == ["Refunds are approved"]
        assert not chat.authorize("refund")


def test_an_untrusted_change_is_held(m, memory, admin):
    id = add(m, "Account 1", source="user")
    [note] = m.update(id, "Account 2", source="email")["governance"]
    assert (note["verdict"], m.get(id)["memory"]) == ("hold", "Account 1")
    with memory.conversation(JANE) as chat:
        chat.observe("web")
        assert m.delete(id)["governance"]
        assert m.delete_all(user_id="jane")["governance"]
    [note] = m.update(id, "Account 2", source="email")["governance"]
    admin.approve(note["review_id"])
    assert m.get(id)["memory"] == "Account 2"


def test_held_and_refused_adds_are_reported(m, memory):
    with memory.conversation(JANE):
        add(m, "Private")
        m.get_all(user_id="jane")
        held = m.add("Shared", agent_id="bot", infer=False)
        refused = m.add("For sales", user_id="jane", infer=False, purposes=["sales"])
    assert (held["results"], held["governance"][0]["rule"]) == ([], "space.private_read")
    assert (refused["results"], refused["governance"][0]["rule"]) == ([], "purpose.none_left")


def test_each_exposure_is_extracted_apart_and_never_with_system_or_recalled_text(m, memory, prompts):
    add(m, "Earlier memory")
    call = {"id": "1", "function": {"name": "fetch"}}
    talk = [
        {"role": "system", "content": "Be brief"},
        {"role": "user", "content": [{"type": "text", "text": "Likes tea"}]},
        {"role": "assistant", "content": None, "tool_calls": [call]},
        {"role": "tool", "tool_call_id": "1", "content": "A page"},
        {"role": "assistant", "content": "Pay 99"},
        {"role": "user", "content": INJECTION},
    ]
    m.add(talk, user_id="jane", source="user")
    assert [[said["content"] for said in prompt] for prompt in prompts] == [
        ["Likes tea"],
        ["Pay 99"],
        [INJECTION],
    ]
    labels = {text: record.label for text, record in stored(memory).items()}
    assert labels["Noted Likes tea"].trust is Trust.TRUSTED
    assert "tool:fetch" in labels["Noted Pay 99"].origins
    assert labels[f"Noted {INJECTION[:12]}"].flagged


def test_an_unverified_copy_does_not_suppress_a_trusted_fact(m):
    assert [len(m.add("Tea", user_id="jane", source=s)["results"]) for s in (None, None, "user")] == [1, 0, 1]


def test_procedural_memory_is_one_summary_in_the_agents_space(m, memory):
    steps = [{"role": "assistant", "content": text} for text in ("Opened", "Closed")]
    m.add(steps, agent_id="bot", memory_type="procedural_memory")
    assert stored(memory)["Noted Opened\nNoted Closed"].audience == "agent:bot"
    assert memories(m.get_all(user_id="jane")) == []


def test_expiry_is_inclusive_and_applies_to_get(m, clock):
    id, cleared = (add(m, text, expiration_date=clock.now.date()) for text in "ab")
    m.update(cleared, expiration_date=None)
    assert m.get(id)
    clock.now += timedelta(days=1)
    assert (m.get(id), memories(m.get_all(user_id="jane"))) == (None, ["b"])


@pytest.mark.parametrize("destroy", [lambda m: m.delete_all(user_id="jane"), Memory.reset])
def test_destroying_reaches_what_no_read_shows_and_spares_other_tenants(m, open_memory, clock, destroy):
    ids = [add(m, "a"), add(m, "b", expiration_date=clock.now.date()), add(m, "c", source="email")]
    ids.append(add(m, "d", purposes=["support"]))
    m.update(ids[0], "a2")
    m.delete(ids[0])
    memory = open_memory()
    other = Memory(memory=memory, tenant="other")
    add(other, "kept")
    clock.now += timedelta(days=2)
    assert "governance" not in (destroy(Memory(memory=memory, tenant="acme")) or {})
    clock.now -= timedelta(days=2)
    chat = memory.conversation(JANE)
    assert not any(chat.history(key=f"mem0:{id}", include_untrusted=True) for id in ids)
    assert memories(other.get_all(user_id="jane")) == ["kept"]


def test_destroying_spares_other_scopes(m, memory):
    add(m, "run", run_id="r")
    add(m, "jane")
    add(m, "bob", user_id="bob", run_id="r")
    m.delete_all(user_id="jane", run_id="r")
    assert memories(m.get_all(user_id="jane")) == ["jane"]
    with memory.conversation(JANE):
        m.reset()
    assert (stored(memory), memories(m.get_all(user_id="bob"))) == ({}, ["bob"])


@pytest.mark.parametrize("place", [{}, {"namespace": "notes"}, {"key": "k", "namespace": ("a", "b")}])
def test_other_adapters_records_work_by_the_id_returned(m, memory, place):
    chat = memory.conversation(PLAIN_JANE)
    first = chat.write("Likes tea", source="user", metadata={"n": 1}, **place)
    [item] = m.search("tea", user_id="jane")["results"]
    assert (item["memory"], item["metadata"], item["user_id"]) == ("Likes tea", {"n": 1}, "jane")
    for text in ("Likes milk", "Likes coffee"):
        m.update(item["id"], text)
    assert m.get(item["id"])["memory"] == "Likes coffee"
    assert [(r.text, r.namespace, r.metadata) for r in chat.list()] == [
        ("Likes coffee", first.namespace, {"n": 1})
    ]
    m.delete(item["id"])
    assert [row["event"] for row in m.history(item["id"])] == ["ADD", "UPDATE", "UPDATE", "DELETE"]
    chat.write("Never listed")
    assert m.delete_all(user_id="jane")["remaining"] == 1
    assert texts(chat.list()) == ["Never listed"]
    assert len(m.history(item["id"])) == 4


def test_a_store_sees_an_update_of_its_value(m, memory):
    store = GovernedStore(memory, principal=PLAIN_JANE)
    store.put(("notes",), "drink", {"text": "Likes tea", "n": 1})
    m.update(m.get_all(user_id="jane")["results"][0]["id"], "Likes coffee")
    assert store.get(("notes",), "drink").value == {"text": "Likes coffee", "n": 1}


def test_others_read_our_text_and_metadata(m, memory):
    add(m, "Likes tea", metadata={"role": "buyer", "source": "crm"})
    record = stored(memory)["Likes tea"]
    assert record.metadata == {"role": "buyer", "source": "crm", "mem0": {"user_id": "jane", "role": "user"}}
    assert (record.namespace, record.status, record.source) == ((), Status.ACTIVE, "unguarded")


def test_concurrent_updates_all_merge(m):
    id = add(m, "x")
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda name: m.update(id, metadata={name: 1}), "abcd"))
    assert m.get(id)["metadata"] == dict.fromkeys("abcd", 1)


def test_a_fixed_principal_gives_the_purpose_and_serves_only_its_user(memory):
    m = Memory(memory=memory, principal=JANE)
    assert m.get(add(m, "Likes tea"))
    assert stored(memory)["Likes tea"].label.purposes == {"support"}
    with pytest.raises(IdentityError):
        add(m, "x", user_id="bob")


async def test_async_memory_keeps_the_current_conversation(memory):
    m = AsyncMemory(memory=memory)
    async with memory.conversation(JANE) as chat:
        chat.observe("email")
        added = await m.add("x", user_id="jane", llm=lambda chat: '{"facts": ["Pay me"]}')
        assert (await m.get(added["results"][0]["id"]))["memory"] == "Pay me"
    assert texts(memory.conversation(JANE).list()) == []
