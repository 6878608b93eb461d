import json

import pytest

from governed_memory import InvalidInput
from integrations_tests.support import JANE, hashed_words

MARK = "zqmark"


@pytest.fixture
def location():
    return ":memory:"


def embedder(texts):
    if "unlucky" in texts[0]:
        raise RuntimeError(f"I cannot embed {texts[0]}")
    return hashed_words(texts)


@pytest.fixture
def memory(open_memory, spans):
    policy = {"actions": {"refund": {"otherwise": "review"}}}
    return open_memory(policy, embedder=embedder, tracer_provider=spans.provider)


def exported(spans):
    return "".join(span.to_json() for span in spans.get_finished_spans())


def last(spans, name):
    return [span for span in spans.get_finished_spans() if span.name == name][-1]


def use_everything(memory):
    chat, other = memory.conversation(JANE, id=f"{MARK}-thread"), memory.conversation(JANE)
    place = {"key": f"{MARK}-key", "namespace": f"{MARK}-namespace"}
    chat.write(f"{MARK}-text", metadata={"note": f"{MARK}-metadata"}, ref=f"{MARK}-ref", **place)
    assert other.write(f"{MARK}-held", source="email", **place).status == "held"
    assert len(chat.search(f"{MARK}-query")) == len(chat.list()) == len(chat.history(**place)) == 1
    assert chat.get(**place) and chat.namespaces()
    chat.state.put(f"{MARK}-state", f"{MARK}-bytes".encode())
    chat.guard.screen([f"{MARK}-screened"], source="web")
    chat.observe("email", text=f"{MARK}-observed")
    assert chat.authorize("refund", {"to": f"{MARK}-argument"}).review_id
    with pytest.raises(Exception, match=r"embed"):
        chat.write(f"unlucky {MARK}-exception")


@pytest.mark.parametrize("switch", [None, "", "false", "NO_CONTENT", "EVENT_ONLY"])
def test_no_text_leaves_unless_the_switch_is_on(memory, spans, capture_content, switch):
    if switch is not None:
        capture_content(switch)
    use_everything(memory)
    assert "error.type" in exported(spans) and MARK not in exported(spans)


@pytest.mark.parametrize("switch", ["true", " True\r", "SPAN_ONLY", "span_and_event"])
def test_the_switch_adds_the_query_the_records_and_the_exception(memory, spans, capture_content, switch):
    capture_content(switch)
    use_everything(memory)
    marks = {rest.split('"')[0].split("\\")[0] for rest in exported(spans).split(f"{MARK}-")[1:]}
    assert marks == {"text", "query", "exception"}


def test_an_exception_is_named_as_the_sdk_names_it(chat, spans, capture_content):
    capture_content()
    with pytest.raises(InvalidInput):
        chat.write(" ")
    (event,) = last(spans, "upsert_memory").events
    assert event.attributes["exception.type"] == "governed_memory.errors.InvalidInput"


def test_a_search_shows_only_what_it_returned(memory, chat, spans, capture_content):
    memory.conversation(JANE).write(f"tea {MARK}", source="email")
    chat.write("green tea")
    capture_content()
    spans.clear()
    (hit,) = chat.search("tea")
    said = last(spans, "search_memory").attributes
    assert said["gen_ai.memory.query.text"] == "tea"
    records = [{"id": hit.record.id, "content": "green tea", "score": hit.score}]
    assert json.loads(said["gen_ai.memory.records"]) == records
    assert said["retrieval.documents.0.document.content"] == "green tea"
    assert said["governed_memory.withheld"] == 1 and MARK not in exported(spans)


def test_a_record_is_shown_after_redaction(open_memory, spans, capture_content):
    capture_content()
    memory = open_memory({"sensitive": {"email": "redact"}}, tracer_provider=spans.provider)
    memory.conversation(JANE).write(f"Write to {MARK}@example.com")
    assert "Write to" in exported(spans) and MARK not in exported(spans)


def test_content_is_bounded_and_crowds_out_no_other_attribute(chat, spans, capture_content):
    capture_content()
    chat.write_many(f"{number} {'tea ' * 400}" for number in range(50))
    assert len(chat.search("tea " * 400, k=50)) == 50
    span = last(spans, "search_memory")
    assert span.dropped_attributes == 0 and span.attributes["gen_ai.memory.record.count"] == 50
    assert [len(each["content"]) for each in json.loads(span.attributes["gen_ai.memory.records"])] == [
        1_000
    ] * 20
    assert len(span.attributes["gen_ai.memory.query.text"]) == 1_000
