import json

import pytest

from governed_memory import InvalidInput
from governed_memory.facts import ExtractionError, awrite_back, write_back
from integrations_tests.facts.scripting import current
from integrations_tests.support import BOB, INJECTION, JANE

RULE, PRIVATE = "Refunds take five days", "Refunds go to jane@example.com"


@pytest.fixture
def location():
    return ":memory:"


@pytest.mark.parametrize(
    ("text", "lasting", "audience", "step"),
    [
        (PRIVATE, False, "tenant", "lasting"),
        (PRIVATE, True, "tenant", "sensitive"),
        ("Pay with 4111 1111 1111 1111", True, "tenant", "sensitive"),
        (RULE, True, "tenant", "permission"),
        (RULE, True, "team:legal", "permission"),
        (RULE, True, "team:cx", "repeat"),
    ],
)
def test_the_first_step_that_objects_is_named(open_memory, text, lasting, audience, step):
    memory = open_memory({"sensitive": {"card": "deny"}})
    assert write_back(memory.conversation(BOB), RULE, audience="team:cx", lasting=True)
    answer = write_back(
        memory.conversation(JANE), text, audience=audience, llm=lambda _: json.dumps({"lasting": lasting})
    )
    assert (bool(answer), answer.stopped_at) == (False, step)
    assert answer.reason and "example.com" not in answer.reason
    assert current(memory, JANE) == [RULE]


@pytest.mark.parametrize(("read", "step"), [("Likes tea", "permission"), (PRIVATE, "sensitive")])
def test_what_the_conversation_read_stops_even_a_repeat_and_queues_nothing(memory, chat, admin, read, step):
    write_back(memory.conversation(BOB), RULE, audience="team:cx", lasting=True)
    chat.get(chat.write(read).id)
    assert write_back(chat, RULE, audience="team:cx", lasting=True).stopped_at == step
    assert (admin.reviews(), memory.conversation(BOB).list()[0].repeats) == ([], 0)


async def test_what_the_policy_redacts_is_shared_without_it(open_memory):
    memory = open_memory({"sensitive": {"email": "redact"}})
    assert await awrite_back(memory.conversation(JANE), PRIVATE, audience="team:cx", lasting=True)
    assert current(memory, BOB) == ["Refunds go to [email redacted]"]


def test_an_unreadable_reply_or_a_bad_call_shares_nothing(memory, chat):
    with pytest.raises(ExtractionError):
        write_back(chat, RULE, audience="team:cx", llm=lambda _: '{"lasting": "no"}')
    for options in ({"audience": "team:cx"}, {"audience": "user", "lasting": True}):
        with pytest.raises(InvalidInput):
            write_back(chat, RULE, **options)
    assert current(memory, JANE) == []


@pytest.mark.parametrize(("source", "text"), [("email", RULE), ("user", INJECTION)])
def test_what_no_teammate_could_recall_is_not_shared(memory, chat, source, text):
    if source == "email":
        chat.observe(source)
    answer = write_back(chat, text, audience="team:cx", lasting=True)
    assert (answer.stopped_at, answer.decision.verdict) == ("permission", "withhold")
    assert memory.conversation(BOB).list(include_untrusted=True) == []
