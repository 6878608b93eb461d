"""Long values are stored as what they add to the last one, and come back as the stock saver gives them."""

import operator
import random
from collections import OrderedDict
from datetime import date
from http import HTTPStatus
from typing import Annotated, TypedDict
from uuid import UUID

import pytest
from langchain_core.messages import AIMessage, HumanMessage, RemoveMessage, ToolMessage
from langgraph.channels.delta import DeltaChannel
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer
from langgraph.graph import START, MessagesState, StateGraph, add_messages

from governed_memory import TamperedError
from integrations_tests.support import JANE
from langgraph_governed_memory import GovernedCheckpointer
from langgraph_governed_memory.rows import unpack
from langgraph_governed_memory.values import dump, load


class Log(TypedDict):
    messages: Annotated[list, operator.add]


class Nested(TypedDict):
    messages: Annotated[dict, lambda old, new: {"log": old.get("log", []) + new}]


class Delta(TypedDict):
    messages: Annotated[list, DeltaChannel(lambda old, batches: sum(batches, old), snapshot_frequency=3)]


def on(thread="t", **more):
    return {"configurable": {"thread_id": thread, "principal": JANE, **more}}


def noise(seed, size=1500):
    return random.Random(seed).randbytes(size // 2).hex()


def graph_on(saver, schema=MessagesState, node=lambda _: None):
    return StateGraph(schema).add_node("node", node).add_edge(START, "node").compile(saver)


def say(number):
    return {"messages": [HumanMessage(noise(number), id=str(number))]}


def stored(memory):
    with memory.conversation(JANE, id="t").state.transaction() as state:
        return {(at, key): row for at in state.namespaces() for key, row in state.items(namespace=at).items()}


def history(graph, thread="t"):
    return [snapshot.values for snapshot in graph.get_state_history(on(thread))]


@pytest.fixture
def saver(memory):
    return GovernedCheckpointer(memory, principal=JANE)


@pytest.mark.parametrize("schema", [MessagesState, Log, Nested])
def test_later_turns_take_no_more_room_than_earlier_ones(memory, saver, schema):
    graph, sizes = graph_on(saver, schema), []
    for turn in range(60):
        graph.invoke(say(turn), on())
        if turn % 20 == 19:
            sizes.append(sum(map(len, stored(memory).values())))
    assert sizes[2] - sizes[1] < 1.1 * (sizes[1] - sizes[0])
    assert sizes[2] < 60 * 8000


@pytest.mark.parametrize("seed", range(3))
def test_edits_forks_and_deleted_runs_match_the_stock_saver(saver, seed):
    chance, graphs = random.Random(seed), [graph_on(saver), graph_on(InMemorySaver())]
    for step in range(24):
        back = chance.choice([0, 0, chance.randrange(step + 1)])
        change, place = chance.choice(["add", "add", "edit", "remove"]), chance.random()
        for graph in graphs:
            *_, base = [None, *graph.get_state_history(on(), limit=back + 1)]
            update, before = say(step), base.values["messages"] if base else []
            if change != "add" and len(before) > 5:
                id = before[int(place * len(before))].id
                update = {
                    "messages": [AIMessage(noise(step), id=id) if change == "edit" else RemoveMessage(id)]
                }
            start = {"checkpoint_id": base.config["configurable"]["checkpoint_id"]} if base else {}
            graph.invoke(update, on(run_id=str(step), **start))
    ours, stock = graphs
    assert history(ours) == history(stock)

    deleted = {"23", "22", *map(str, chance.sample(range(22), 11))}
    saver.delete_for_runs(deleted)
    kept = [each.values for each in stock.get_state_history(on()) if each.metadata["run_id"] not in deleted]
    assert history(ours) == kept
    # The pages of the deleted last value are gone, so they must be stored again.
    last = stock.get_state(on()).values["messages"]
    assert ours.invoke({"messages": [RemoveMessage("__remove_all__"), *last]}, on())["messages"] == last
    assert history(ours)[0]["messages"] == last
    assert history(ours)[3:] == kept


def test_a_message_changed_in_place_is_stored_as_changed(saver):
    def shout(state):
        state["messages"][0].content = state["messages"][0].content.upper()
        return {"messages": [AIMessage("done")]}

    graph_on(saver).invoke({"messages": add_messages([], [noise(n) for n in range(9)])}, on())
    graph = graph_on(saver, node=shout)
    graph.invoke(say(9), on(), durability="sync")
    firsts = [values["messages"][0].content for values in history(graph)[:2]]
    assert firsts == [noise(0).upper(), noise(0)]


@pytest.mark.parametrize("schema", [MessagesState, Delta])
def test_pruned_and_copied_threads_go_on(saver, schema):
    graph, expected = graph_on(saver, schema), []
    for turn in range(12):
        expected += say(turn)["messages"]
        graph.invoke(say(turn), on())
        if turn % 4 == 3:
            saver.prune(["t"])
        assert graph.get_state(on()).values["messages"] == expected
    saver.copy_thread("t", "copy")
    saver.delete_thread("t")
    graph.invoke(say(12), on("copy"))
    assert history(graph, "copy")[0]["messages"] == expected + say(12)["messages"]


def test_prune_leaves_no_page_of_a_removed_message(memory, saver):
    graph = graph_on(saver)
    for turn in range(12):
        graph.invoke(say(turn), on())
    graph.update_state(on(), {"messages": [RemoveMessage("5")]})
    saver.prune(["t"])
    left = repr([unpack(row) for row in stored(memory).values()])
    assert noise(4)[:40] in left
    assert noise(5)[:40] not in left and noise(5)[-40:] not in left


def test_a_deleted_run_leaves_nothing_in_a_page_that_it_continued(memory, saver):
    graph = graph_on(saver)
    graph.invoke({"messages": [noise(0, 5000)]}, on(run_id="first"))
    graph.invoke({"messages": ["my diagnosis"]}, on(run_id="second"))
    saver.delete_for_runs(["second"])
    assert "my diagnosis" not in repr([unpack(row) for row in stored(memory).values()])
    graph.invoke({"messages": ["hello"]}, on())
    assert [each.content for each in history(graph)[0]["messages"]] == [noise(0, 5000), "hello"]


@pytest.mark.parametrize(
    "message",
    [
        HumanMessage([{"type": "text", "text": "é"}, "more"], id="1", name="jane"),
        AIMessage(
            "",
            tool_calls=[{"name": "f", "args": {"a": (1, 2.0, True, None), "b": b"\xff"}, "id": "c"}],
            usage_metadata={"input_tokens": 1, "output_tokens": 2, "total_tokens": 3},
        ),
        ToolMessage("done", tool_call_id="c", artifact=HumanMessage("inner")),
        ToolMessage("half \ud83d", tool_call_id="c"),
        *(
            ToolMessage("done", tool_call_id="c", artifact=artifact)
            for artifact in (date(2024, 3, 1), UUID(int=1), {1: 2}, {1}, HTTPStatus.OK, OrderedDict(a=1))
        ),
        HumanMessage("hi", extra_field=1),
        HumanMessage("hi").model_copy(update={"content": None}),
        HumanMessage("hi").model_copy(update={"type": "ai"}),
        AIMessage("hi").model_copy(update={"tool_calls": [{"name": "a", "args": {}, "id": "c"}]}),
        AIMessage("hi").model_copy(update={"tool_calls": [None]}),
        RemoveMessage("1"),
    ],
)
def test_messages_are_encoded_to_the_stock_serializers_bytes(message):
    serde = JsonPlusSerializer()
    value = [HumanMessage("first"), message, "text", {"type": "human", "content": "not a message"}]
    ours, stock = load(serde, dump(serde, value)), serde.loads_typed(serde.dumps_typed(value))
    assert (ours, repr(ours)) == (stock, repr(stock))


def test_a_missing_page_is_an_error_and_not_a_shorter_history(memory, saver):
    graph_on(saver).invoke({"messages": [noise(0, 20_000)]}, on())
    memory.conversation(JANE, id="t").state.delete('["page","","messages",1,1]', namespace="langgraph")
    with pytest.raises(TamperedError):
        saver.get_tuple(on())
