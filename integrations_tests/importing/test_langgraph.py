import asyncio
import operator
import pickle
import sqlite3
from contextlib import closing
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from pathlib import Path
from types import SimpleNamespace
from typing import Annotated, TypedDict

import pytest
from langchain_core.messages import AIMessage
from langgraph.channels import DeltaChannel
from langgraph.channels.transcript import TranscriptChannel
from langgraph.checkpoint.base import BaseCheckpointSaver
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.checkpoint.postgres import PostgresSaver
from langgraph.checkpoint.postgres.aio import AsyncPostgresSaver
from langgraph.checkpoint.serde.encrypted import EncryptedSerializer
from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver
from langgraph.graph import START, StateGraph
from langgraph.graph.message import add_messages
from langgraph.store.memory import InMemoryStore
from langgraph.store.postgres import AsyncPostgresStore, PostgresStore
from langgraph.store.sqlite import AsyncSqliteStore, SqliteStore
from langgraph.types import Command, interrupt

from governed_memory import Denied, InvalidInput, Principal, Trust
from langgraph_governed_memory import (
    GovernedCheckpointer,
    GovernedStore,
    _compat,
    import_checkpoints,
    import_store,
)

JANE = Principal("jane")
OF_JANE = ("memories", "jane")
BY_NAMESPACE = {"owner": operator.itemgetter(1), "source": "import"}
BY_METADATA = {"owner": operator.itemgetter("user_id"), "source": "import"}
BUILT = []


@pytest.fixture
def location(tmp_path):
    """Here it is the old store that comes in both kinds."""
    return str(tmp_path / "memory")


@pytest.fixture(params=["sqlite", "postgres"])
def where(request, tmp_path, monkeypatch):
    monkeypatch.setattr(_compat, "_PAGE", 2)
    if request.param == "postgres":
        return request.getfixturevalue("new_postgres_url")()
    (tmp_path / "old").mkdir()
    return str(tmp_path / "old/old.db")


def either(where, sqlite, postgres):
    return (postgres if "://" in where else sqlite).from_conn_string(where)


@pytest.fixture
def store(where):
    with either(where, SqliteStore, PostgresStore) as old:
        old.setup()
        old.put(OF_JANE, "drink", {"content": "Tea", "cups": 2})
        old.put(OF_JANE, "visit", {"content": "Away"}, ttl=60)
        old.put(OF_JANE, "gone", {"content": "Old"}, ttl=60)
        old.put(("memories", "bob"), "drink", {"content": "Coffee"})
        old.put(("settings",), "theme", {"dark": True})
        for key, minutes in (("visit", 10), ("gone", -10)):
            end = (datetime.now(UTC) + timedelta(minutes=minutes)).isoformat(" ")
            old.conn.execute(f"UPDATE store SET expires_at = '{end}' WHERE key = '{key}'")
        old.conn.execute("UPDATE store SET created_at = '2024-03-01 09:30:00+00:00'")
        yield old


def test_a_store_keeps_its_keys_owners_and_dates_and_is_not_changed(store, memory):
    before = _compat.select(store, "SELECT * FROM store")
    result = import_store(store, memory, **BY_NAMESPACE)
    assert (result.stored, result.expired) == (3, 1)
    assert [(each.where, each.reason) for each in result.problems] == [("settings/theme", "It has no owner.")]
    again = import_store(store, memory, **BY_NAMESPACE, audience={"settings": "tenant"})
    assert (again.stored, again.repeated, again.refused) == (1, 3, 0)
    assert _compat.select(store, "SELECT * FROM store") == before
    new = GovernedStore(memory, principal=JANE, audience={"settings": "tenant"})
    item, original = new.get(OF_JANE, "drink"), store.get(OF_JANE, "drink")
    assert (item.value, item.created_at) == (original.value, datetime(2024, 3, 1, 9, 30, tzinfo=UTC))
    assert item.updated_at.replace(tzinfo=None) == original.updated_at.replace(tzinfo=None)
    assert new.get(("settings",), "theme").value == {"dark": True}
    assert new.get(("memories", "bob"), "drink") is None


@pytest.mark.parametrize("renewed", [None, "here", "there"])
def test_an_item_expires_when_it_would_have_and_reads_still_renew_it(store, memory, clock, renewed):
    import_store(store, memory, **BY_NAMESPACE)
    new = GovernedStore(memory, principal=JANE)
    if renewed == "there":
        store.ttl_config = {"refresh_on_read": True}
        store.get(OF_JANE, "visit")
        assert import_store(store, memory, **BY_NAMESPACE).stored == 0
    clock.now += timedelta(minutes=9)
    assert new.get(OF_JANE, "visit", refresh_ttl=renewed == "here")
    clock.now += timedelta(minutes=40)
    assert bool(new.get(OF_JANE, "visit")) == bool(renewed)


def test_any_other_store_is_read_through_its_methods(memory):
    old = InMemoryStore()
    old.put(OF_JANE, "drink", {"content": "Tea"})
    old.put(OF_JANE, "odd", {"when": datetime.now(UTC)})
    result = import_store(old, memory, owner="jane", source="import")
    assert (result.stored, result.refused) == (1, 1)
    item = GovernedStore(memory, principal=JANE).get(OF_JANE, "drink")
    assert item.dict() == old.get(OF_JANE, "drink").dict()


@dataclass
class Order:
    amount: int

    def __post_init__(self):
        BUILT.append(self.amount)


def extend(state, writes):
    return [*state, *(each for write in writes for each in write)]


class State(TypedDict, total=False):
    messages: Annotated[list, add_messages]
    steps: Annotated[list, DeltaChannel(extend, snapshot_frequency=3)]
    order: Order


def graph(saver):
    def ask(state):
        return {"messages": [AIMessage(f"{interrupt('Refund?')} to {state['order'].amount}")]}

    inner = StateGraph(State).add_node(ask).add_edge(START, "ask").compile()
    outer = StateGraph(State).add_node("review", inner)
    outer.add_node("look", lambda state: {"order": Order(len(state["messages"])), "steps": ["look"]})
    outer.add_edge(START, "look").add_edge("look", "review")
    for name in "abcd":
        outer.add_node(name, lambda _, name=name: {"steps": [name]}).add_edge("look", name)
    return outer.compile(checkpointer=saver)


def config(thread="t1", **more):
    return {"configurable": {"thread_id": thread, **more}}


def paused(saver, thread="t1", user="jane"):
    app, at = graph(saver), config(thread, **({"user_id": user} if user else {}))
    app.invoke({"messages": ["Hello"]}, at)
    app.invoke(Command(resume="No"), at)
    app.invoke({"messages": ["Again"]}, at)
    return app


def history(app):
    return [
        (each.values, each.next, each.created_at, each.interrupts) for each in app.get_state_history(config())
    ]


def assert_resumes_alike(old_app, memory):
    app = graph(GovernedCheckpointer(memory, principal=JANE))
    assert history(app) == history(old_app)
    ends = [each.invoke(Command(resume="Yes"), config()) for each in (app, old_app)]
    assert ends[0]["messages"][-1].content == "Yes to 3"
    assert (ends[0]["steps"], ends[0]["order"]) == (ends[1]["steps"], Order(3))
    assert app.get_state(config()).values["steps"] == old_app.get_state(config()).values["steps"]


@pytest.fixture
def saver(where):
    with either(where, SqliteSaver, PostgresSaver) as old:
        old.setup()
        yield old


def test_a_thread_resumes_from_its_interrupt_and_no_object_is_built_on_the_way(saver, memory):
    old_app = paused(saver)
    paused(saver, "t2", user=None)
    graph(saver).invoke({"messages": ["Hi"]}, config("t3", user_id="bob"))
    graph(saver).invoke({"messages": ["Hi"]}, config("t3", user_id="eve"))
    before = list(saver.list(None))
    BUILT.clear()
    result = import_checkpoints(saver, memory, **BY_METADATA)
    assert BUILT == []
    assert (result.stored, [each.where for each in result.problems]) == (1, ["thread t2", "thread t3"])
    assert list(saver.list(None)) == before and BUILT
    assert memory.conversation(JANE, id="t1").label.trust is Trust.UNVERIFIED
    with pytest.raises(Denied):
        memory.conversation(Principal("bob"), id="t1")
    assert_resumes_alike(old_app, memory)


class Counting(InMemorySaver):
    get_next_version = BaseCheckpointSaver.get_next_version


@pytest.mark.parametrize("kind", [InMemorySaver, Counting])
def test_any_other_saver_is_read_through_its_methods(memory, kind):
    old_app = paused(old := kind())
    assert import_checkpoints(old, memory, owner="jane", source="system").stored == 1
    assert memory.conversation(JANE, id="t1").label.trust is Trust.TRUSTED
    assert_resumes_alike(old_app, memory)


def test_branches_that_share_version_numbers_keep_their_own_values(memory):
    with SqliteSaver.from_conn_string(":memory:") as old:
        old.get_next_version = lambda current, _: (current or 0) + 1
        old_app = paused(old)
        fork = old_app.get_state(config()).config
        for text in ("One way", "Another"):
            old_app.update_state(fork, {"messages": [text]}, as_node="a")
        import_checkpoints(old, memory, **BY_METADATA)
        assert history(graph(GovernedCheckpointer(memory, principal=JANE))) == history(old_app)


def test_a_rerun_follows_the_old_thread_until_the_new_one_moves_on(memory):
    old_app, new = paused(old := InMemorySaver()), GovernedCheckpointer(memory, principal=JANE)

    def rerun(**options):
        result = import_checkpoints(old, memory, **BY_METADATA, **options)
        return result.stored, result.repeated, result.refused

    assert (rerun(dry_run=True), new.get_tuple(config())) == ((1, 0, 0), None)
    assert (rerun(), rerun()) == ((1, 0, 0), (0, 1, 0))
    old_app.invoke(Command(resume="Yes"), config())
    assert rerun() == (1, 0, 0)
    assert history(graph(new)) == history(old_app)
    graph(new).invoke({"messages": ["Here"]}, config())
    moved_on = history(graph(new))
    old_app.invoke({"messages": ["There"]}, config())
    assert (rerun(), history(graph(new))) == ((0, 0, 1), moved_on)
    new.delete_thread("t1")
    assert (rerun(), new.get_tuple(config())) == ((0, 0, 1), None)
    assert rerun(restore=True) == (1, 0, 0)
    assert memory.conversation(JANE, id="t1").label.trust is Trust.UNVERIFIED


class Talk(TypedDict):
    messages: Annotated[list, TranscriptChannel]


def test_a_transcript_and_its_fork_go_on(memory):
    builder = (
        StateGraph(Talk).add_node("say", lambda _: {"messages": [AIMessage("Hi")]}).add_edge(START, "say")
    )
    old_app = builder.compile(checkpointer=InMemorySaver())
    old_app.invoke({"messages": ["One"]}, config())
    fork = old_app.get_state(config()).config
    for text in ("Two", "Other"):
        old_app.invoke({"messages": [text]}, fork)
    import_checkpoints(old_app.checkpointer, memory, owner="jane", source="import")
    app = builder.compile(checkpointer=GovernedCheckpointer(memory, principal=JANE))
    assert history(app) == history(old_app)
    said = app.invoke({"messages": ["More"]}, config())["messages"]
    assert [each.content for each in said[::2]] == ["One", "Other", "More"]


def test_an_encrypted_saver_is_read_with_its_cipher_and_a_damaged_thread_is_reported(memory):
    cipher = SimpleNamespace(encrypt=lambda data: ("back", data[::-1]), decrypt=lambda _, data: data[::-1])
    with SqliteSaver.from_conn_string(":memory:") as old:
        old.serde = EncryptedSerializer(cipher)
        old_app = paused(old)
        paused(old, "t0")
        old.conn.execute("UPDATE checkpoints SET checkpoint = x'c1' WHERE thread_id = 't0'")
        result = import_checkpoints(old, memory, **BY_METADATA)
        assert [(each.where, "damaged" in each.reason) for each in result.problems] == [("thread t0", True)]
        assert_resumes_alike(old_app, memory)


def test_a_pickled_thread_is_reported_and_not_loaded(memory):
    class Pickling(JsonPlusSerializer):
        def dumps_typed(self, obj):
            return "pickle", pickle.dumps(obj)

    with SqliteSaver.from_conn_string(
        ":memory:",
    ) as old:
        paused(old)
        old.serde = Pickling(pickle_fallback=True)
        old.put_writes(old.get_tuple(config()).config, [("order", Order(7))], "task")
        result = import_checkpoints(old, memory, **BY_METADATA)
    assert result.stored == 0 and "pickled" in result.problems[0].reason


@pytest.mark.slow
async def test_async_stores_and_savers_are_imported_in_a_thread(store, saver, where, memory):
    paused(saver)
    async with either(where, AsyncSqliteStore, AsyncPostgresStore) as old:
        with pytest.raises(InvalidInput, match="to_thread"):
            import_store(old, memory, **BY_NAMESPACE)
        assert (await asyncio.to_thread(import_store, old, memory, **BY_NAMESPACE)).stored == 3
    async with either(where, AsyncSqliteSaver, AsyncPostgresSaver) as old:
        assert (await asyncio.to_thread(import_checkpoints, old, memory, **BY_METADATA)).stored == 1


@pytest.mark.slow
def test_the_command_line_reaches_both(store, saver, where, run_json, opened):
    old_app = paused(saver)
    line = f"import '{where}' --source import --from"
    assert (
        run_json(f"{line} langgraph-store --user-namespace 'memories.{{user}}'", exit_code=1)["stored"] == 3
    )
    assert run_json(f"{line} langgraph-checkpoints --user-field user_id")["stored"] == 1
    assert GovernedStore(opened(), principal=JANE).get(OF_JANE, "drink").value["cups"] == 2
    assert_resumes_alike(old_app, opened())


def test_the_command_line_leaves_a_sqlite_file_as_it_was(run, opened, contents):
    Path("old").mkdir()
    with SqliteSaver.from_conn_string("old/old.db") as old:
        paused(old)
    with closing(sqlite3.connect("old/old.db")) as database:
        database.execute("ALTER TABLE writes DROP COLUMN task_path")
    before, options = contents("old"), "--source import --user jane --from"
    assert "no such file" in run(f"import old/typo.db {options} langgraph-store", exit_code=1).stderr
    assert "no table store" in run(f"import old/old.db {options} langgraph-store", exit_code=1).stderr
    assert not Path("memory").exists()
    assert "1 stored" in run(f"import old/old.db {options} langgraph-checkpoints").stdout
    assert contents("old") == before
