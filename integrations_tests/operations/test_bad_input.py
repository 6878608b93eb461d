import itertools
import random
from datetime import UTC, date, datetime

import pytest

from governed_memory import (
    EmbedderError,
    GovernedMemory,
    IdentityError,
    InvalidInput,
    Principal,
    StorageError,
    limits,
)
from integrations_tests.support import DANA, JANE, hashed_words


def nested(depth):
    value = 1
    for _ in range(depth):
        value = {"a": value}
    return value


BAD_WRITES = {
    "is empty": {"text": " \n"},
    "must be a string": {"text": b"bytes"},
    "1,000,000 characters; split": {"text": "x" * (limits.MAX_TEXT_CHARS + 1)},
    "lone surrogate": {"text": "\ud800"},
    "not JSON .date": {"metadata": {"when": date(2026, 1, 1)}},
    "NaN": {"metadata": {"score": float("nan")}},
    "key that is not a string": {"metadata": {1: "one"}},
    "64 levels": {"metadata": nested(limits.MAX_NESTING + 1)},
    "1,000,000 characters; trim": {"metadata": {"a": ["x" * 1000] * 1000}},
    "NUL": {"key": "a\0b"},
    "4,096": {"ref": "x" * 5000},
    "no option 'sorce'": {"sorce": "email"},
    "purposes is empty": {"purposes": []},
    "True or False": {"independent": "false"},
    "from 0 to 1": {"confidence": 2},
    "not a valid time": {"at": "yesterday"},
    "needs a key": {"if_version": 1},
}


def test_a_bad_write_names_its_cause_and_changes_nothing(chat, admin):
    before = admin.events()
    for message, item in BAD_WRITES.items():
        with pytest.raises(InvalidInput, match=f"Item 1 .*{message}"):
            chat.write_many(["Fine", {"text": "Fine too"} | item])
    assert admin.events() == before
    assert chat.list() == []


def test_other_calls_check_their_arguments(chat):
    attempts = {
        "100,000": lambda: chat.write_many(itertools.repeat("endless")),
        "not one str": lambda: chat.write_many("one text"),
        "10,000": lambda: chat.search("q", k=limits.MAX_K + 1),
        "whole number": lambda: chat.search("q", k=-1),
        "query is empty": lambda: chat.search(""),
        r"\$like": lambda: chat.search("q", filter={"a": {"$like": "b"}}),
        "either": lambda: chat.get(),
        "needs a source": lambda: chat.observe(),
        "user must be a non-empty string": lambda: Principal(""),
    }
    for message, attempt in attempts.items():
        with pytest.raises(InvalidInput, match=message):
            attempt()


def test_a_missing_identity_says_how_to_give_one(memory):
    for nobody in (None, "jane"):
        with pytest.raises(IdentityError, match=r'Principal\("jane"\)'):
            memory.conversation(nobody)


def test_a_lone_string_is_one_name():
    assert Principal("jane", teams="cx", roles="admin") == Principal("jane", teams=["cx"], roles=("admin",))


def test_any_text_round_trips(open_memory, chat):
    text = "nul\0 emoji 👩🏽‍🚀 北京 עברית हिन्दी '; DROP TABLE gm_records; -- \r\n"
    metadata = {text: [text, 2**70, 0.1, None, True], "deep": nested(limits.MAX_NESTING - 1)}
    at = datetime(2026, 3, 1, 9, 30, tzinfo=UTC)
    written = chat.write(text, metadata=metadata, key="鍵 🔑", namespace=("a.b", "%_"), at=at)
    (hit,) = open_memory().conversation(JANE).search("北京\0")
    assert hit.record == written
    assert (hit.record.text, hit.record.metadata, hit.record.at) == (text, metadata, at)


def test_callers_cannot_change_stored_values(chat):
    metadata = {"tags": ["a"]}
    record = chat.write("Text", metadata=metadata)
    for copy in (metadata, record.metadata, chat.search("text")[0].record.metadata):
        copy["tags"].append("b")
    assert chat.search("text", filter={"tags": ["a"]})[0].record.metadata == {"tags": ["a"]}


def test_a_wrong_vector_size_is_refused(open_memory, chat, admin):
    with pytest.raises(EmbedderError, match="dimensions"):
        chat.write_many(["First", {"text": "Short", "vector": [1, 0]}])
    chat.write("First")

    def shrunk(texts):
        return hashed_words(texts)[:, :8]

    shrunk.name = "hashed_words"
    other = open_memory(embedder=shrunk).conversation(JANE)
    for attempt in (other.write, other.search):
        with pytest.raises(EmbedderError, match=r"size 64\), not another model of that name"):
            attempt("Second")
    assert len(chat.list()) == 1


def test_another_embedder_is_refused_but_auditing_needs_none(open_memory, chat):
    chat.write("First")
    with pytest.raises(EmbedderError, match="built with the embedder 'hashed_words'"):
        open_memory(embedder=lambda texts: -hashed_words(texts))
    assert open_memory(embedder=None).admin(DANA).verify().ok


@pytest.mark.parametrize(("location", "message"), [("", "empty"), ("mysql://db/x", "postgresql://")])
def test_a_bad_location_is_named(location, message):
    with pytest.raises(StorageError, match=message):
        GovernedMemory(location)


def test_a_closed_memory_says_so(memory, chat):
    memory.close()
    with pytest.raises(StorageError, match="closed"):
        chat.list()


def test_the_longest_tenant_name_works_on_each_backend(memory):
    # Four bytes each, and random so that PostgreSQL cannot compress them.
    longest = "".join(map(chr, random.Random(0).choices(range(0x20000, 0x2A000), k=512)))
    chat = memory.conversation(Principal("jane", tenant=longest))
    chat.write("tea", key="drink")
    assert chat.get(key="drink").text == "tea"
    with pytest.raises(InvalidInput, match="tenant is over the limit of 512"):
        Principal("jane", tenant=longest + "x")
