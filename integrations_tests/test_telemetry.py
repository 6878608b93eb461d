import pytest
from opentelemetry.trace import StatusCode, format_trace_id

from governed_memory import Denied, InvalidInput
from integrations_tests.support import JANE

KIND = "openinference.span.kind"


@pytest.fixture
def location():
    return ":memory:"


@pytest.fixture
def memory(open_memory, spans):
    return open_memory({"actions": {"refund": {"otherwise": "review"}}}, tracer_provider=spans.provider)


@pytest.fixture
def traced(spans):
    def run(call):
        """The call's own span, and the spans of its decisions."""
        spans.clear()
        call()
        *decisions, operation = spans.get_finished_spans()
        assert all(span.parent.span_id == operation.context.span_id for span in decisions)
        assert all(span.attributes[KIND] == "GUARDRAIL" for span in decisions)
        return operation, {span.name: span.attributes["governed_memory.count"] for span in decisions}

    return run


def test_every_operation_has_a_span_and_each_audited_one_a_decision(memory, chat, admin, traced):
    id = chat.write("tea").id
    chat.observe("email")
    first, second = (chat.authorize("refund", {"n": n}).review_id for n in range(2))
    audited = [
        ("open", lambda: memory.conversation(JANE, id="new")),
        ("write", lambda: chat.write("milk")),
        ("search", lambda: chat.search("tea")),
        ("get", lambda: chat.get(id)),
        ("list", chat.list),
        ("namespaces", chat.namespaces),
        ("history", lambda: chat.history(id)),
        ("observe", lambda: chat.observe("web")),
        ("screen", lambda: chat.screen(["tea"], source="web")),
        ("authorize", lambda: chat.authorize("refund")),
        ("state", lambda: chat.state.put("k", b"v")),
        ("reviews", admin.reviews),
        ("approve", lambda: admin.approve(first)),
        ("reject", lambda: admin.reject(second)),
        ("lineage", lambda: admin.lineage(id)),
        ("quarantine", lambda: admin.quarantine(id)),
        ("release", lambda: admin.release(id)),
        ("endorse", lambda: admin.endorse(id)),
        ("set_policy", lambda: admin.set_policy({})),
        ("delete", lambda: chat.delete(id)),
        ("delete", lambda: chat.delete_by_ref("doc")),
        ("purge", lambda: chat.purge(id)),
        ("clear", chat.state.clear),
    ]
    for name, call in audited:
        span, decisions = traced(call)
        event = admin.events(last=1)[0]
        assert span.attributes["governed_memory.operation"] == event.operation == name
        assert f"{event.verdict} {event.rule}" in decisions
    unaudited = {"policy": admin.policy, "events": admin.events, "verify": admin.verify}
    for name, call in (unaudited | {"label": lambda: chat.label, "warm": lambda: memory.warm(JANE)}).items():
        assert traced(call)[0].name == f"governed_memory.{name}"


def test_each_kind_of_decision_is_a_child_with_its_count(memory, chat, traced):
    chat.write("tea", key="drink")
    items = ["a", "b", {"text": "c", "key": "drink"}]
    span, decisions = traced(lambda: memory.conversation(JANE).write_many(items, source="email"))
    assert decisions == {"allow permitted": 2, "hold version.less_trusted": 1}
    assert (span.name, span.attributes["governed_memory.verdict"]) == ("upsert_memory", "hold")
    span, decisions = traced(lambda: chat.search("tea"))
    assert decisions == {"allow permitted": 1, "withhold trust.untrusted": 2}
    assert (span.name, span.attributes[KIND]) == ("search_memory", "RETRIEVER")
    assert span.attributes["gen_ai.memory.record.count"] == 1


@pytest.mark.parametrize(
    ("audience", "error", "expected"),
    [("tenant", Denied, {"deny space.membership": 1}), ("", InvalidInput, {})],
)
def test_failures_mark_the_span_and_only_a_denial_is_a_decision(chat, traced, audience, error, expected):
    def failing():
        with pytest.raises(error):
            chat.write("news", audience=audience)

    span, decisions = traced(failing)
    assert (span.status.status_code, span.attributes["error.type"]) == (StatusCode.ERROR, error.__name__)
    assert decisions == expected


async def test_spans_nest_under_the_applications_and_events_name_its_trace(chat, admin, spans):
    with spans.provider.get_tracer("app").start_as_current_span("request") as request:
        chat.write("tea")
        await chat.asearch("tea")
    children = [span.name for span in spans.get_finished_spans() if span.parent == request.context]
    assert children == ["upsert_memory", "search_memory"]
    traces = [event.body["trace"] for event in admin.events(last=2)]
    assert traces == [format_trace_id(request.context.trace_id)] * 2
