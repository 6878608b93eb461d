"""Real graphs on the checkpointer: they behave as on LangGraph's own saver."""

import operator
from dataclasses import dataclass
from typing import Annotated, TypedDict

import pytest
from langchain_core.messages import AIMessage, HumanMessage, RemoveMessage
from langgraph.channels.delta import DeltaChannel
from langgraph.channels.transcript import TranscriptChannel
from langgraph.checkpoint.base import TranscriptConflictError, empty_checkpoint
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.checkpoint.serde.types import _TranscriptEntry, _TranscriptRef, _TranscriptWrite
from langgraph.func import entrypoint, task
from langgraph.graph import START, StateGraph, add_messages
from langgraph.types import Command, Send, interrupt

from governed_memory import Denied, InvalidInput, Principal
from integrations_tests.support import BOB, JANE
from langgraph_governed_memory import GovernedCheckpointer

DURABILITIES = ["sync", "async", "exit"]


def add_batches(messages, batches):
    for batch in batches:
        messages = add_messages(messages, batch)
    return messages


class Plain(TypedDict):
    messages: Annotated[list, add_messages]


class Delta(TypedDict):
    messages: Annotated[list, DeltaChannel(add_batches, snapshot_frequency=5)]


class Transcript(TypedDict):
    messages: Annotated[list, TranscriptChannel]


class Log(TypedDict):
    log: Annotated[list, operator.add]


@dataclass
class Context:
    principal: Principal


every_channel = pytest.mark.parametrize("schema", [Plain, Delta, Transcript])


@pytest.fixture
def saver(memory):
    return GovernedCheckpointer(memory)


def on(thread, principal=JANE, **more):
    return {"configurable": {"thread_id": thread, "principal": principal, **more}}


def echo(schema, saver):
    def reply(state):
        text = f"re {state['messages'][-1].content}"
        return {"messages": [AIMessage(text, id=text)]}

    return StateGraph(schema).add_node(reply).add_edge(START, "reply").compile(saver)


def say(text):
    return {"messages": [HumanMessage(text, id=text)]}


def said(state):
    return [message.content for message in (state if isinstance(state, dict) else state.values)["messages"]]


def contents(graph, config):
    return said(graph.get_state(config))


def asking(saver):
    def ask(_):
        return {"log": [interrupt("first?"), interrupt("second?")]}

    inner = StateGraph(Log).add_node(ask).add_edge(START, "ask").compile()
    return StateGraph(Log).add_node("inner", inner).add_edge(START, "inner").compile(saver)


@every_channel
@pytest.mark.parametrize("durability", DURABILITIES)
def test_history_with_forks_and_edits_matches_the_stock_saver(saver, schema, durability):
    def history_on(saver):
        graph = echo(schema, saver)
        for text in "abc":
            graph.invoke(say(text), on("t"), durability=durability)
        after_a = next(s for s in graph.get_state_history(on("t")) if said(s) == ["a", "re a"])
        graph.invoke(say("fork"), after_a.config, durability=durability)
        assert contents(graph, on("t")) == ["a", "re a", "fork", "re fork"]
        edited = graph.update_state(on("t"), {"messages": [RemoveMessage("re a")]})
        copied = graph.update_state(edited, None, as_node="__copy__")
        graph.invoke(say("d"), copied, durability=durability)
        return [(said(s), s.next, s.metadata["step"]) for s in graph.get_state_history(on("t"))]

    assert history_on(saver) == history_on(InMemorySaver())


@every_channel
def test_prune_and_copy_keep_the_values(memory, schema):
    saver = GovernedCheckpointer(memory, principal=JANE)
    graph, expected = echo(schema, saver), []
    for text in "abcd":
        graph.invoke(say(text), on("t"))
        expected += [text, f"re {text}"]
        saver.copy_thread("t", f"copy-{text}")
        saver.prune(["t"])
        assert [said(snapshot) for snapshot in graph.get_state_history(on("t"))] == [expected]
        assert contents(graph, on(f"copy-{text}")) == expected
    graph.invoke(say("e"), on("copy-b"))
    assert contents(graph, on("copy-b")) == [*expected[:4], "e", "re e"]
    assert contents(graph, on("t")) == expected


@every_channel
def test_deleting_runs_leaves_other_checkpoints_as_they_were(memory, schema):
    saver = GovernedCheckpointer(memory, principal=JANE)
    graph = echo(schema, saver)
    for text in "abcd":
        graph.invoke(say(text), on("t", run_id=text))
    kept = [said(s) for s in graph.get_state_history(on("t")) if s.metadata["run_id"] in "ac"]
    saver.delete_for_runs(["b", "d"])
    assert [said(snapshot) for snapshot in graph.get_state_history(on("t"))] == kept
    assert said(graph.invoke(say("e"), on("t"))) == [*kept[0], "e", "re e"]


@pytest.mark.parametrize("schema", [Plain, Transcript])
def test_prune_drops_the_rows_of_a_removed_message(memory, schema):
    saver = GovernedCheckpointer(memory, principal=JANE)
    graph = echo(schema, saver)
    graph.invoke(say("a"), on("t"))
    graph.invoke(say("zq"), on("t"))
    graph.update_state(on("t"), {"messages": [RemoveMessage("zq"), RemoveMessage("re zq")]})
    saver.prune(["t"])
    with memory.conversation(JANE, id="t").state.transaction() as state:
        rows = sum(len(state.keys(namespace=namespace)) for namespace in state.namespaces())
    assert contents(graph, on("t")) == ["a", "re a"]
    assert rows == {Plain: 3, Transcript: 6}[schema]


@pytest.mark.parametrize(
    ("before", "after"), [(Plain, Delta), (Delta, Plain), (Transcript, Delta), (Transcript, Plain)]
)
def test_a_thread_survives_a_change_of_channel_and_a_prune(memory, before, after):
    saver = GovernedCheckpointer(memory, principal=JANE)
    echo(before, saver).invoke(say("a"), on("t"))
    echo(after, saver).invoke(say("b"), on("t"))
    saver.prune(["t"])
    assert contents(echo(after, saver), on("t")) == ["a", "re a", "b", "re b"]


def test_two_runs_that_append_to_one_transcript_both_keep_their_messages(saver):
    graph = echo(Transcript, saver)
    graph.invoke(say("a"), on("t"))
    slow = graph.stream(say("slow"), on("t"), stream_mode="values", durability="exit")
    next(slow)
    graph.invoke(say("quick"), on("t"))
    list(slow)
    endings = [said(snapshot)[2:] for snapshot in graph.get_state_history(on("t"))]
    assert ["slow", "re slow"] in endings
    assert ["quick", "re quick"] in endings


def test_a_transcript_write_that_breaks_a_rule_stores_nothing(saver):
    def put(config, write, id=None):
        checkpoint = empty_checkpoint() | {"channel_values": {"m": write}, "channel_versions": {"m": 1}}
        return saver.put(config, checkpoint | ({"id": id} if id else {}), {}, {"m": 1})

    def entry(seq, id="m"):
        return [_TranscriptEntry(seq, id, "text")]

    first = put(on("t"), _TranscriptWrite("x", 0, 1, entry(1)))
    put(first, _TranscriptWrite("x", 1, 2, entry(2)))
    for broken in [
        _TranscriptWrite("x", 2, 3, entry(3)),
        _TranscriptWrite("y", 0, 2, entry(2)),
        _TranscriptWrite("y", 0, 1, entry(1, id="")),
        _TranscriptWrite("y", 1, 2, entry(2)),
        _TranscriptWrite("y", 2, 3, entry(3), "x", 2),
        _TranscriptWrite("y", 0, 1, entry(1), "x"),
    ]:
        with pytest.raises(InvalidInput, match="transcript"):
            put(first, broken)
    with pytest.raises(TranscriptConflictError):
        put(first, _TranscriptWrite("x", 1, 2, entry(2)))
    replayed = first["configurable"]["checkpoint_id"]
    put(on("t"), _TranscriptWrite("x", 0, 1, entry(1)), replayed)
    with pytest.raises(TranscriptConflictError):
        put(on("t"), _TranscriptWrite("x", 0, 1, entry(1, id="other")), replayed)
    with pytest.raises(InvalidInput, match="past the stored"):
        saver.get_transcript(config=on("t"), ref=_TranscriptRef("x", 3))
    assert saver.get_transcript(config=on("t"), ref=_TranscriptRef("x", 1)) == ("x", entry(1), True)
    assert len(list(saver.list(on("t")))) == 2


@pytest.mark.parametrize("durability", DURABILITIES)
def test_a_subgraph_resumes_after_a_restart_and_only_for_its_user(open_memory, durability):
    asking(GovernedCheckpointer(open_memory())).invoke({"log": []}, on("t"), durability=durability)
    graph = asking(GovernedCheckpointer(open_memory()))
    with pytest.raises(Denied):
        graph.invoke(Command(resume="bob's"), on("t", BOB), durability=durability)
    paused = graph.invoke(Command(resume="one"), on("t"), durability=durability)
    assert [each.value for each in paused["__interrupt__"]] == ["second?"]
    assert graph.invoke(Command(resume="two"), on("t"), durability=durability) == {"log": ["one", "two"]}


async def test_a_subgraphs_state_is_reached_through_the_configs_handed_back(saver):
    graph = asking(saver)
    graph.invoke({"log": []}, on("t"))
    assert graph.get_state(on("t"), subgraphs=True).tasks[0].state.next == ("ask",)
    assert (await graph.aget_state(on("t"), subgraphs=True)).tasks[0].state.next == ("ask",)
    inner = graph.get_state(on("t")).tasks[0].state
    assert len(list(graph.get_state_history(inner))) == 2
    answered = graph.update_state(inner, {"log": ["by hand"]}, as_node="ask")
    assert graph.get_state(answered).values == {"log": ["by hand"]}
    assert graph.invoke(None, on("t")) == {"log": ["by hand"]}


@pytest.mark.parametrize(("schema", "durability"), [(Plain, "sync"), (Transcript, "async"), (Delta, "exit")])
async def test_one_object_serves_stream_and_astream_inside_an_event_loop(saver, schema, durability):
    graph, thread = echo(schema, saver), {"configurable": {"thread_id": "t"}}
    options = {"context": Context(JANE), "durability": durability, "stream_mode": "values"}
    list(graph.stream(say("a"), thread, **options))
    chunks = [chunk async for chunk in graph.astream(say("b"), thread, **options)]
    assert said(chunks[-1]) == ["a", "re a", "b", "re b"]
    history = [snapshot async for snapshot in graph.aget_state_history(on("t"), limit=1)]
    edited = await graph.aupdate_state(history[0].config, say("c"))
    assert said(await graph.aget_state(edited)) == [*said(chunks[-1]), "c"]


def test_a_retry_repeats_only_the_task_that_failed(saver):
    ran = []

    def work(item):
        ran.append(item)
        if ran.count(item) == 1 and item == "b":
            interrupt("stop")
        return {"log": [item]}

    builder = StateGraph(Log).add_node(work)
    graph = builder.add_conditional_edges(START, lambda _: [Send("work", x) for x in "abc"]).compile(saver)
    graph.invoke({"log": []}, on("t"))
    assert graph.invoke(None, on("t")) == {"log": ["a", "b", "c"]}
    assert sorted(ran) == ["a", "b", "b", "c"]


def test_the_functional_api_keeps_task_results(saver):
    ran = []

    @task
    def fetch():
        ran.append("fetch")
        return "page"

    @entrypoint(checkpointer=saver)
    def flow(_: str):
        return [fetch().result(), interrupt("go on?")]

    flow.invoke("start", on("t"))
    assert flow.invoke(Command(resume="yes"), on("t")) == ["page", "yes"]
    assert ran == ["fetch"]
