"""Input past a stated limit is refused before it is worked on, and large honest input is not."""

from dataclasses import dataclass

import pytest

from governed_memory import InvalidInput, PolicyError, load_policy
from governed_memory.adapting import ToolCall, ToolGuard
from integrations_tests.support import JANE, texts


@dataclass
class Pair:
    left: object
    right: object


def nested(levels, wrap):
    value = "x"
    for _ in range(levels):
        value = wrap(value)
    return value


TOO_LARGE = {
    "shared lists": lambda: nested(40, lambda inner: [inner, inner]),
    "shared objects": lambda: nested(40, lambda inner: Pair(inner, inner)),
    "deep": lambda: nested(5000, lambda inner: {"a": inner}),
    "long": lambda: ["x" * 1_000_000] * 33,
}


@pytest.mark.parametrize("kind", TOO_LARGE)
@pytest.mark.parametrize(
    "use",
    [
        lambda chat, value: chat.authorize("refund", {"items": value}),
        lambda chat, value: chat.observe(tool="lookup", result=value),
        lambda chat, value: ToolGuard(chat).after_call(ToolCall("lookup", {}), value),
    ],
    ids=["arguments", "result", "guarded result"],
)
def test_data_past_a_limit(memory, use, kind):
    with pytest.raises(InvalidInput, match="limit of"):
        use(memory.conversation(JANE), TOO_LARGE[kind]())


def test_text_past_the_limit(memory):
    chat, text = memory.conversation(JANE), "x" * 32_000_001
    for use in (
        lambda: chat.observe("web", text=text),
        lambda: chat.guard.observe_input(text),
        lambda: chat.guard.screen([text], source="web"),
        lambda: chat.guard.screen_write(text),
    ):
        with pytest.raises(InvalidInput, match="32,000,000 characters"):
            use()


@pytest.mark.parametrize(
    "filter",
    [
        {"$or": [{"n": number} for number in range(20_000)]},
        {"$or": [{}] * 20_000},
        {"n": {"$in": list(range(100_001))}},
        nested(30, lambda inner: {"$or": [inner, inner]}),
    ],
)
def test_a_filter_past_a_limit(memory, filter):
    with pytest.raises(InvalidInput, match="at most 1,000 keys"):
        memory.conversation(JANE).search("tea", filter=filter)


def test_large_filters_within_the_limits(memory):
    chat = memory.conversation(JANE)
    chat.write("Likes tea", metadata={"n": 900})
    assert texts(chat.list(filter={"n": {"$in": list(range(100_000))}})) == ["Likes tea"]
    assert texts(chat.list(filter={"$or": [{"n": number} for number in range(999)]})) == ["Likes tea"]


@pytest.mark.parametrize("toml", ["a = " + "[" * 5000 + "]" * 5000, "[tools" + ".a" * 1500 + "]"], ids=len)
def test_a_policy_nested_too_deeply(tmp_path, toml):
    (path := tmp_path / "policy.toml").write_text(toml)
    for source in (path, {"actions": TOO_LARGE["deep"]()}):
        with pytest.raises(PolicyError, match="200 levels"):
            load_policy(source)
