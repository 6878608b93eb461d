import pytest
from opentelemetry.trace import StatusCode, format_trace_id

from governed_memory import Denied, InvalidInput
from integrations_tests.support import DANA, JANE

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
        ("screen", lambda: chat.guard.screen(["tea"], source="web")),
        ("authorize", lambda: chat.authorize("refund")),
        ("state", lambda: memory.conversation(JANE).state.put("k", b"v")),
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


def test_records_are_counted_as_the_conventions_define(chat, traced):
    def counted(call):
        said = traced(call)[0].attributes
        return said.get("gen_ai.memory.record.count"), said.get("gen_ai.memory.record.id")

    def refused():
        with pytest.raises(Denied):
            chat.write_many(["a", "b"], audience="tenant")

    chat.write("tea", key="drink")
    chat.write("milk", key="drink")
    assert counted(lambda: chat.rollback(key="drink", version=1)) == (1, chat.get(key="drink").id)
    assert counted(lambda: chat.get(key="absent")) == (0, None)
    assert counted(lambda: chat.delete_many([{"key": "drink"}, {"key": "absent"}])) == (2, None)
    assert counted(refused) == counted(lambda: chat.authorize("refund")) == (None, None)


def test_a_write_that_lapses_a_review_is_not_shown_as_denied(memory, chat, traced):
    chat.write("tea", key="drink")
    memory.conversation(JANE).write("poison", key="drink", source="email")
    span, decisions = traced(lambda: chat.write("milk", key="drink"))
    assert decisions == {"allow permitted": 1, "deny review.lapsed": 1}
    assert span.attributes["governed_memory.verdict"] == "allow"


async def test_spans_nest_under_the_applications_and_events_name_its_trace(chat, admin, spans):
    with spans.provider.get_tracer("app").start_as_current_span("request") as request:
        chat.write("tea")
        await chat.asearch("tea")
    children = [span.name for span in spans.get_finished_spans() if span.parent == request.context]
    assert children == ["upsert_memory", "search_memory"]
    traces = [event.body["trace"] for event in admin.events(last=2)]
    assert traces == [format_trace_id(request.context.trace_id)] * 2


def named(spans, name):
    (span,) = [span for span in spans.get_finished_spans() if span.name == name]
    return span, {key.removeprefix("governed_memory."): value for key, value in span.attributes.items()}


def test_a_denial_stands_out_and_says_why(memory, admin, spans):
    chat = memory.current_conversation(JANE, adapter="mine", thread="t")
    chat.observe("email")
    decision = chat.authorize("send_email")
    span, said = named(spans, "deny action.tainted")
    assert (span.status.status_code, span.status.description) == (StatusCode.ERROR, decision.reason)
    assert decision.remedy and (said["reason"], said["remedy"]) == (decision.reason, decision.remedy)
    assert (said["origins"], said["purpose"], said["adapter"]) == (("email",), "support", "mine")
    (event,) = admin.events(last=1)
    assert (said["seq"], format_trace_id(span.context.trace_id)) == (event.seq, event.body["trace"])


@pytest.mark.parametrize(
    ("mode", "name", "count"),
    [
        ("enforce", "withhold trust.untrusted", "withheld"),
        ("monitor", "allow trust.untrusted", "would_withhold"),
    ],
)
def test_a_search_names_its_documents_and_why_others_are_missing(open_memory, spans, mode, name, count):
    memory = open_memory({"mode": mode}, tracer_provider=spans.provider)
    memory.conversation(JANE).write_many(["black tea", "white tea"], source="email")
    memory.conversation(JANE).write("green tea")
    hits = memory.conversation(JANE).search("tea")
    _, search = named(spans, "search_memory")
    for at, hit in enumerate(hits):
        document = f"retrieval.documents.{at}.document"
        assert (search[f"{document}.id"], search[f"{document}.score"]) == (hit.record.id, hit.score)
    span, said = named(spans, name)
    assert search[count] == said[count] == 2 and span.status.status_code is StatusCode.UNSET
    assert (said["reason"], said["remedy"]) == (hits.decisions[0].reason, hits.decisions[0].remedy)


def test_each_held_tool_has_its_own_decision(open_memory, spans):
    policy = {"actions": {name: {"otherwise": "review"} for name in ("refund", "escalate")}}
    chat = open_memory(policy, tracer_provider=spans.provider).conversation(JANE)
    chat.guard.hold_tools([("refund", {}, "1"), ("escalate", {}, "2")], after=["read_email"])
    held = [span for span in spans.get_finished_spans() if span.name == "hold action.tainted"]
    assert [span.attributes["governed_memory.action"] for span in held] == ["refund", "escalate"]


def test_with_no_provider_the_applications_span_is_named_but_untouched(open_memory, spans):
    memory = open_memory()
    with spans.provider.get_tracer("app").start_as_current_span("request") as request:
        memory.conversation(JANE).write("tea")
        assert request.is_recording() and not request.attributes
    assert memory.admin(DANA).events()[-1].body["trace"] == format_trace_id(request.context.trace_id)


def test_no_deletion_passes_for_that_of_the_whole_store(open_memory, spans):
    chat = open_memory(tracer_provider=spans.provider).conversation(JANE)
    for text in ("tea", "milk"):
        chat.write(text, key="drink", source="user")
    lone = chat.write("soup", source="user")
    spans.clear()
    chat.purge(key="drink", source="user")
    chat.delete(key="absent", source="user")
    chat.delete(lone.id, source="user")
    assert [
        (
            span.name,
            span.attributes.get("gen_ai.operation.name"),
            span.attributes.get("gen_ai.memory.record.id"),
        )
        for span in spans.get_finished_spans()
        if span.parent is None
    ] == [
        ("governed_memory.purge", None, None),
        ("governed_memory.delete", None, None),
        ("delete_memory", "delete_memory", lone.id),
    ]
