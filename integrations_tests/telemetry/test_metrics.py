import gc
import subprocess
import sys
import time
import weakref
from dataclasses import replace
from types import SimpleNamespace

import pytest
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import InMemoryMetricReader

from governed_memory import GovernedMemory, InvalidInput, StorageError
from governed_memory.index.chroma import ChromaMirror
from governed_memory.ledger.reviews import Reviews
from governed_memory.telemetry import gauges
from integrations_tests.support import DANA, JANE, hashed_words

REVIEWED = {"actions": {"refund": {"otherwise": "review"}}}
only_sqlite = pytest.mark.parametrize("location", [":memory:"])


class Meters:
    def __init__(self):
        self.reader = InMemoryMetricReader()
        self.provider = MeterProvider([self.reader], shutdown_on_exit=False)

    def read(self, name):
        """By the attributes' values: a count or a gauge's value, or how many a histogram has."""
        data = self.reader.get_metrics_data()
        scopes = [scope for each in data.resource_metrics for scope in each.scope_metrics] if data else []
        return {
            " ".join(point.attributes.values()): point.value if hasattr(point, "value") else point.count
            for scope in scopes
            for metric in scope.metrics
            if metric.name == f"governed_memory.{name}"
            for point in metric.data.data_points
        }


@pytest.fixture
def meters():
    return Meters()


@pytest.fixture
def memory(open_memory, meters):
    return open_memory(REVIEWED, meter_provider=meters.provider)


def hold_a_refund(memory, who=JANE):
    chat = memory.conversation(who)
    chat.observe("email")
    return chat.authorize("refund").review_id


@only_sqlite
def test_decisions_and_latency_have_the_same_series_for_any_number_of_callers(memory, meters):
    for name in "abc":
        who = replace(JANE, user=name, tenant=name, purpose=name)
        memory.conversation(who).write_many(["tea", "milk"], source="email")
        chat = memory.conversation(who)
        chat.search("tea")
        chat.authorize(f"get_{name}")
        hold_a_refund(memory, who)
        with pytest.raises(InvalidInput):
            chat.search("tea", k=-1)
    assert meters.read("decisions") == {
        "write allow permitted": 6,
        "search allow permitted": 3,
        "search withhold trust.untrusted": 6,
        "observe allow permitted": 3,
        "authorize allow action.unprivileged other": 3,
        "authorize hold action.tainted refund": 3,
    }
    durations = {"write": 3, "search": 3, "search InvalidInput": 3, "observe": 3, "authorize": 6}
    assert meters.read("operation.duration") == durations


@only_sqlite
def test_monitor_mode_counts_what_it_would_have_done(open_memory, meters):
    hold_a_refund(open_memory({"mode": "monitor"}, meter_provider=meters.provider))
    assert meters.read("decisions")["authorize allow action.tainted deny other"] == 1


@only_sqlite
def test_tools_are_named_only_if_they_are_real_and_few(memory, meters):
    chat = memory.conversation(JANE)
    chat.guard.authorize_tool("get_jane_doe", {})
    for number in range(105):
        chat.guard.authorize_tool(f"get_{number}", {}, hints={"schema": {"type": "object"}})
    counted = {name.split()[-1]: count for name, count in meters.read("decisions").items()}
    assert counted == {"other": 6} | {f"get_{number}": 1 for number in range(100)}


@only_sqlite
def test_a_conversation_counts_once_as_started_and_once_as_tainted(memory, meters):
    memory.conversation(JANE).write("tea", source="user")
    chat = memory.conversation(JANE)
    chat.write("milk", source="tool:crm")
    for _ in range(2):
        assert len(chat.list()) == 2
        chat.observe("email")
    assert meters.read("conversations") == {"started": 2, "tainted": 1}
    assert meters.read("recalled") == {"trusted": 2, "unverified": 2}


@only_sqlite
def test_the_oldest_review_ages_until_it_is_decided(memory, meters, monkeypatch):
    review, later = hold_a_refund(memory), time.time() + 600
    monkeypatch.setattr(gauges, "time", SimpleNamespace(time=lambda: later))
    assert 600 <= meters.read("reviews.oldest")[""] < 900
    memory.admin(DANA).reject(review)
    assert meters.read("reviews.oldest") == {"": 0}


def test_open_reviews_are_counted_once_over_tenants_and_memories(memory, open_memory, meters):
    assert meters.read("reviews.open") == {"": 0}
    first = hold_a_refund(memory)
    hold_a_refund(open_memory(REVIEWED, meter_provider=meters.provider), replace(JANE, tenant="globex"))
    options, elsewhere = {"policy": REVIEWED, "embedder": hashed_words}, Meters()
    with (
        GovernedMemory(":memory:", meter_provider=meters.provider, **options) as another,
        GovernedMemory(":memory:", meter_provider=elsewhere.provider, **options) as unrelated,
    ):
        hold_a_refund(another)
        hold_a_refund(unrelated)
        assert (meters.read("reviews.open"), elsewhere.read("reviews.open")) == ({"": 3}, {"": 1})
    memory.admin(DANA).reject(first)
    memory.close()
    assert (meters.read("reviews.open"), elsewhere.read("reviews.open")) == ({"": 1}, {})


@pytest.mark.parametrize("closed", [True, False])
def test_gauges_keep_no_memory_alive(meters, caplog, closed):
    memory = GovernedMemory(":memory:", embedder=hashed_words, meter_provider=meters.provider)
    assert meters.read("index.lag") == {"": 0}
    parts = [weakref.ref(part) for part in (memory, memory._core.ledger, memory._core.index)]
    if closed:
        memory.close()
    del memory
    gc.collect()
    assert [part() for part in parts] == [None] * 3
    assert meters.read("index.lag") == meters.read("reviews.open") == {} and not caplog.records


@only_sqlite
def test_a_failing_database_gives_no_value_and_raises_nothing(memory, meters, monkeypatch, caplog):
    def fail(_):
        raise StorageError("The ledger's database failed.")

    monkeypatch.setattr(Reviews, "open_in_all_tenants", fail)
    assert meters.read("reviews.open") == {}
    assert {(record.name, record.levelname) for record in caplog.records} == {("governed_memory", "WARNING")}
    assert meters.read("index.lag") == {"": 0}


@only_sqlite
def test_index_lag_is_what_chroma_lacks(open_memory, meters, monkeypatch):
    memories = [open_memory(exact_below=limit, meter_provider=meters.provider) for limit in (0, 0, 1_000)]
    with monkeypatch.context() as stalled:
        stalled.setattr(ChromaMirror, "_advance", lambda *_: False)
        for memory in memories:
            memory.conversation(JANE).write_many(["tea", "milk", "coffee"])
            memory.warm(JANE)
        assert meters.read("index.lag") == {"": 6}
    memories[0].warm(JANE)
    assert meters.read("index.lag") == {"": 3}


GLOBAL_PROVIDERS = """
from opentelemetry import metrics, trace
from opentelemetry.sdk.trace import TracerProvider
from integrations_tests.telemetry.test_metrics import *

early = GovernedMemory(":memory:", policy=REVIEWED)
hold_a_refund(early)
meters = Meters()
metrics.set_meter_provider(meters.provider)
trace.set_tracer_provider(TracerProvider())
late = GovernedMemory(":memory:", policy=REVIEWED, meter_provider=meters.provider)
hold_a_refund(early), hold_a_refund(late)
assert meters.read("reviews.open") == {"": 3}
assert meters.read("decisions")["authorize hold action.tainted refund"] == 2
assert ["trace" in event.body for event in early.admin(DANA).events()] == [False, False, True, True]
"""


@pytest.mark.slow
def test_global_providers_may_be_set_after_a_memory_is_opened(pytestconfig):
    subprocess.run([sys.executable, "-c", GLOBAL_PROVIDERS], cwd=pytestconfig.rootpath, check=True)
