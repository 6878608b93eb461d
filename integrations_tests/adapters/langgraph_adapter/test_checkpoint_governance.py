"""Whose a thread is, and what happens to its label."""

import asyncio
import copy
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest
from langchain_core.runnables import RunnableLambda
from langgraph.checkpoint.base import empty_checkpoint
from langgraph.graph import START, MessagesState, StateGraph

from governed_memory import Conflict, Denied, IdentityError, InvalidInput, Principal, Rule
from integrations_tests.support import BOB, JANE
from langgraph_governed_memory import GovernedCheckpointer


@pytest.fixture
def saver(memory):
    return GovernedCheckpointer(memory)


@pytest.fixture
def janes(memory):
    return GovernedCheckpointer(memory, principal=JANE)


def on(thread, principal=JANE, **more):
    return {"configurable": {"thread_id": thread, "principal": principal, **more}}


def graph_of(saver, action=lambda: None):
    def reply(_):
        action()
        return {"messages": [("ai", "noted")]}

    return StateGraph(MessagesState).add_node(reply).add_edge(START, "reply").compile(saver)


def talk(saver, thread, text="hello", principal=JANE, **more):
    answer = graph_of(saver).invoke({"messages": [text]}, on(thread, principal, **more))
    return [message.content for message in answer["messages"]]


def delete_from_elsewhere(saver):
    with ThreadPoolExecutor(1) as pool:
        pool.submit(saver.delete_thread, "t").result()


def taint(memory, thread):
    memory.conversation(JANE, id=thread).observe("email")


def is_tainted(memory, thread):
    return "email" in memory.conversation(JANE, id=thread).label.origins


@pytest.mark.parametrize("other", [BOB, replace(JANE, purpose="sales")], ids=["user", "purpose"])
def test_another_user_or_purpose_is_denied_every_call(memory, saver, other):
    talk(saver, "t", run_id="r")
    before = list(saver.list(on("t")))
    theirs, config = GovernedCheckpointer(memory, principal=other), on("t", other, checkpoint_id="1")
    for call in [
        lambda: talk(saver, "t", principal=other),
        lambda: graph_of(saver).get_state(config),
        lambda: graph_of(saver).update_state(config, {"messages": ["mine"]}),
        lambda: saver.list(config),
        lambda: saver.put(config, empty_checkpoint(), {}, {}),
        lambda: saver.put_writes(config, [("messages", "mine")], "task"),
        lambda: saver.get_delta_channel_history(config=config, channels=["messages"]),
        lambda: theirs.delete_thread("t"),
        lambda: theirs.prune(["t"]),
        lambda: theirs.copy_thread("t", "stolen"),
        lambda: theirs.copy_thread("own", "t"),
    ]:
        with pytest.raises(Denied):
            call()
    theirs.delete_for_runs(["r"])
    assert list(theirs.list(None)) == []
    assert list(saver.list(on("t"))) == before


def test_tenants_may_use_the_same_thread_id(saver):
    talk(saver, "t", "acme's")
    assert talk(saver, "t", "other's", replace(JANE, tenant="other")) == ["other's", "noted"]


def test_no_identity_is_an_error_even_after_the_owner_has_called(saver):
    talk(saver, "t")
    graph = graph_of(saver)
    lifted = graph.get_state(on("t")).config["configurable"]["thread_id"]
    for call in [
        lambda: graph.get_state({"configurable": {"thread_id": "t"}}),
        lambda: graph.get_state({"configurable": {"thread_id": lifted}}),
        lambda: saver.delete_thread(lifted),
        lambda: saver.list(None),
    ]:
        with pytest.raises(IdentityError, match="principal"):
            call()
    assert type(copy.deepcopy(lifted)) is str


def test_a_snapshots_config_does_not_outrank_the_caller(memory, saver):
    talk(saver, "t")
    graph = graph_of(saver)
    janes_config = graph.get_state(on("t")).config
    with pytest.raises(Denied):
        graph.get_state({"configurable": janes_config["configurable"] | {"principal": BOB}})
    with pytest.raises(IdentityError):
        graph.invoke({"messages": ["mine"]}, janes_config, context={"principal": BOB})
    with pytest.raises(Denied):
        graph.invoke({"messages": ["ads"]}, janes_config, context={"principal": replace(JANE, purpose="ads")})
    with memory.conversation(BOB), pytest.raises(IdentityError):
        graph.get_state(janes_config)


def test_time_travel_works_when_a_function_names_the_caller(memory):
    saver = GovernedCheckpointer(
        memory, principal=lambda config: Principal(config["configurable"].get("user_id", "guest"))
    )
    callers = []
    graph = graph_of(
        saver, lambda: callers.append(memory.current_conversation(Principal("x")).principal.user)
    )
    config = {"configurable": {"thread_id": "t", "user_id": "jane"}}
    graph.invoke({"messages": ["hello"]}, config)
    before_reply = next(s for s in graph.get_state_history(config) if s.next == ("reply",)).config
    assert len(graph.invoke(None, before_reply)["messages"]) == 2
    assert callers[-1] == "jane"
    with pytest.raises(IdentityError):
        graph.get_state({"configurable": before_reply["configurable"] | {"user_id": "bob"}})


def test_a_current_conversation_names_the_caller_and_shares_its_label(memory, saver):
    graph, thread = graph_of(saver), {"configurable": {"thread_id": "t"}}
    with memory.conversation(JANE) as chat:
        chat.observe("email")
        graph.invoke({"messages": ["hello"]}, thread)
        assert "principal" not in graph.get_state(thread).config["configurable"]
    assert is_tainted(memory, "t")


def test_a_nested_agent_with_its_own_thread_shares_the_label(memory, saver):
    talk(saver, "inner")
    taint(memory, "inner")
    nested = {"configurable": {"thread_id": "inner"}}
    graph = graph_of(saver, lambda: graph_of(saver).invoke({"messages": ["again"]}, nested))
    graph.invoke({"messages": ["hello"]}, on("outer"))
    assert is_tainted(memory, "outer")
    assert len(graph.get_state(on("inner")).values["messages"]) == 4


def test_a_copy_inherits_the_label_and_then_goes_its_own_way(memory, janes):
    talk(janes, "t")
    janes.copy_thread("t", "early")
    taint(memory, "t")
    janes.copy_thread("t", "late")
    with pytest.raises(Conflict, match="target"):
        janes.copy_thread("t", "early")
    janes.delete_thread("t")
    assert [is_tainted(memory, thread) for thread in ("t", "early", "late")] == [False, False, True]
    assert talk(janes, "late", "more") == ["hello", "noted", "more", "noted"]


def test_housekeeping_inside_a_run_ties_no_threads_together(memory, saver):
    for thread in ("clean", "dirty", "old"):
        talk(saver, thread, run_id=thread)
    taint(memory, "dirty")

    def tidy():
        saver.prune(["dirty", "clean"])
        saver.copy_thread("dirty", "copy")
        saver.delete_for_runs(["old"])
        saver.delete_thread("old")

    graph_of(saver, tidy).invoke({"messages": ["hello"]}, on("janitor"))
    assert [id for id in sorted(memory.conversations(JANE)) if is_tainted(memory, id)] == ["copy", "dirty"]


def test_listing_every_thread_taints_the_reader_alone(memory, janes):
    talk(janes, "clean")
    talk(janes, "dirty")
    talk(janes, "bobs", principal=BOB)
    taint(memory, "dirty")
    assert {each.config["configurable"]["thread_id"] for each in janes.list(None)} == {"clean", "dirty"}
    assert sorted(memory.conversations(JANE)) == ["clean", "dirty"]
    with memory.conversation(JANE, id="reader"):
        assert len(list(janes.list(None, limit=4))) == 4
    assert is_tainted(memory, "reader")
    assert not is_tainted(memory, "clean")


def test_only_dropping_the_whole_thread_sheds_taint(memory, janes):
    talk(janes, "t", run_id="first")
    talk(janes, "t", run_id="second")
    taint(memory, "t")
    janes.delete_for_runs(["first"])
    janes.prune(["t"])
    assert is_tainted(memory, "t")
    janes.prune(["t"], strategy="delete")
    assert not is_tainted(memory, "t")
    assert janes.get_tuple(on("t")) is None


@pytest.mark.parametrize("durability", ["sync", "async", "exit"])
@pytest.mark.parametrize(("first_run", "on_asyncio"), [(True, False), (False, True)])
def test_a_run_in_flight_cannot_bring_back_a_deleted_thread(janes, durability, first_run, on_asyncio):
    if not first_run:
        talk(janes, "t")
    graph, request = (
        graph_of(janes, lambda: delete_from_elsewhere(janes)),
        ({"messages": ["secret"]}, on("t")),
    )
    with pytest.raises(Denied) as denied:
        if on_asyncio:
            asyncio.run(graph.ainvoke(*request, durability=durability))
        else:
            graph.invoke(*request, durability=durability)
    assert denied.value.decision.rule is Rule.CONVERSATION_CLEARED
    assert list(janes.list(on("t"))) == []
    assert talk(janes, "t", "afresh") == ["afresh", "noted"]


def test_a_run_in_flight_cannot_act_on_the_taint_that_deletion_shed(memory, janes):
    verdicts = []

    def refund():
        delete_from_elsewhere(janes)
        verdicts.append(memory.current_conversation().authorize("refund", {"amount": 4200}).allowed)

    taint(memory, "t")
    with pytest.raises(Denied):
        graph_of(janes, refund).invoke({"messages": ["hello"]}, on("t"), durability="exit")
    assert not any(verdicts)


def test_a_late_write_outside_a_run_cannot_either(janes):
    talk(janes, "t")
    stale = janes.get_tuple(on("t"))
    janes.delete_thread("t")
    with pytest.raises(Conflict):
        janes.put(stale.parent_config, stale.checkpoint, stale.metadata, {})
    with pytest.raises(Conflict):
        janes.put_writes(stale.config, [("messages", "late")], "task")
    assert list(janes.list(on("t"))) == []


def test_bad_input_is_refused_before_anything_is_written(janes):
    talk(janes, "t")
    talk(janes, "bobs", principal=BOB)
    for match, call in {
        "thread_id": lambda: talk(janes, "a\0b"),
        "checkpoint_ns": lambda: janes.put(on("t", checkpoint_ns="\0"), empty_checkpoint(), {}, {}),
        "task_id": lambda: janes.put_writes(on("t", checkpoint_id="1"), [("a", 1)], "\0"),
        "checkpoint_id": lambda: janes.put_writes(on("t"), [("a", 1)], "task"),
        "needs a thread": lambda: janes.get_tuple({"configurable": {}}),
        "strategy": lambda: janes.prune(["t"], strategy="oldest"),
        "thread_ids": lambda: janes.prune("t"),
    }.items():
        with pytest.raises(InvalidInput, match=match):
            call()
    with pytest.raises(Denied):
        janes.prune(["t", "bobs"])
    assert len(list(janes.list(on("t")))) == 3


async def test_users_at_once_through_one_graph_never_cross(saver):
    graph = graph_of(saver)

    async def visit(number):
        user = f"user-{number}"
        request = {"messages": [user]}, on(user, Principal(user))
        await (graph.ainvoke(*request) if number % 2 else asyncio.to_thread(graph.invoke, *request))
        snapshot = await graph.aget_state((await graph.aget_state(request[1])).config)
        assert [message.content for message in snapshot.values["messages"]] == [user, "noted"]

    await asyncio.gather(*map(visit, range(12)))


def test_a_call_inside_a_run_asks_about_each_config_once(memory):
    asked = []
    saver = GovernedCheckpointer(memory, principal=lambda config: asked.append(config) or JANE)
    read = RunnableLambda(lambda _: saver.get_tuple({"configurable": {"thread_id": "inner"}}))
    read.invoke(None, {"configurable": {"thread_id": "outer"}})
    assert [config["configurable"]["thread_id"] for config in asked] == ["inner", "outer"]
