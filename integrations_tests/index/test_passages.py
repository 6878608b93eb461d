"""Long records are found, and quoted, by passage."""

import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from benchmarks.long_records import FACTS, prose
from governed_memory import GovernedMemory
from governed_memory.index import passages
from governed_memory.index.passages import LONG_CHARS, Embedded, split
from governed_memory.ledger.transaction import Embedding
from integrations_tests.support import DANA, JANE, hashed_words, texts

FILLER = " ".join(
    f"Paragraph {n} of the minutes covers routine matters and nothing else." for n in range(200)
)
FACT = "The spare key is under the blue flowerpot by the shed."
REPORT = f"{FILLER} {FACT} {FILLER}"


@given(
    st.lists(st.sampled_from(["Tea is hot. ", "word ", "\n\n", "北京。", "e\u0301", "x" * 700, " " * 3_100]))
)
def test_passages_cover_the_text_once(pieces):
    text = "".join(pieces)
    parts = [text[start:end] for start, end in split(text)]
    assert all(0 < len(part) <= LONG_CHARS for part in parts)
    assert "".join("".join(parts).split()) == ("".join(text.split()) if len(text) > LONG_CHARS else "")


@pytest.mark.parametrize("unit", ["a", "a ", "No. "])
def test_a_million_characters_give_a_bounded_number_of_passages(unit):
    assert 3_000 < len(split(unit * (1_000_000 // len(unit)))) < 4_500


def test_a_reranker_is_shown_the_passage(open_memory):
    memory = open_memory(reranker=lambda query, shown: [float(each == FACT) for each in shown])
    memory.conversation(JANE).write(REPORT)
    plain, reranked = (
        each.conversation(JANE).search("spare key flowerpot zebra")[0] for each in (open_memory(), memory)
    )
    assert plain.score < 0.8 < reranked.score


def test_the_stored_form_keeps_spans_and_vectors():
    whole, parts = np.float32([0.6, 0.8, 0]), np.float16([[1, 0, 0], [0, 0, 1]])
    loaded = Embedded.load(Embedded(whole, [(0, 5), (6, 70_000)], parts).stored)
    assert (loaded.vector == whole).all() and (loaded.passages == parts).all()
    assert loaded.spans == [(0, 5), (6, 70_000)]
    assert Embedded(whole).stored == whole.tobytes()


@pytest.mark.parametrize("exact_below", [10**6, 0], ids=["exact", "chroma"])
def test_the_default_model_finds_a_late_fact_asked_for_in_other_words(exact_below):
    fact, question = "We sold the sailing boat to a dentist from Bergen.", "who purchased our yacht"
    with GovernedMemory(":memory:", exact_below=exact_below, scanners=[]) as memory:
        chat = memory.conversation(JANE)
        record = chat.write(f"{prose(0, 400)} {fact}", key="long")
        chat.write_many({"text": other, "key": other} for other in FACTS if other != fact)
        memory.warm(JANE)
        first, second = chat.search(question, k=2)
        assert (first.record.id, second.passage) == (record.id, None)
        assert fact in first.passage and len(first.passage) <= LONG_CHARS


def test_a_hit_is_the_record_once_and_survives_a_restart(open_memory, chat):
    chat.write(REPORT)
    for reader in (chat, open_memory().conversation(JANE)):
        (hit,) = reader.search("flowerpot", k=10)
        assert (hit.record.text, hit.passage) == (REPORT, FACT)


def test_terms_scattered_over_a_long_record_do_not_beat_a_short_answer(chat):
    chat.write(f"Red. {FILLER} Fox. {FILLER} Den. {FILLER}" * 2, key="long")
    chat.write("The red fox left its den at dawn", key="short")
    short, long = chat.search("red fox den")
    assert short.record.key == "short" and long.score < short.score - 0.2


def test_context_quotes_the_passage_and_the_whole_if_there_is_room(chat):
    chat.write(REPORT)
    block = chat.context("spare key flowerpot")
    assert FACT in block and "excerpt" in block and len(block) < 1_200
    tight = chat.context("spare key flowerpot", count_tokens=len, max_tokens=len(FACT) + 130)
    assert f'"{FACT}"' in tight
    assert (texts(block.records), block.omitted) == ([REPORT], 0)
    roomy = chat.context("spare key flowerpot", max_tokens=20_000)
    assert REPORT in roomy and "excerpt" not in roomy


@pytest.mark.parametrize(
    "fact",
    [
        "The spare key of the server room is kept by Dr. J. Smith.",
        "There is a spare key for the server room. It is in the blue teapot.",
        "The spare key of the big server room is kept in the\nblue teapot.",
    ],
)
def test_a_fact_that_runs_on_past_its_passage_is_quoted_whole(chat, fact):
    chat.write(f"{FILLER} {fact} {FILLER}")
    assert " ".join(fact.split()) in chat.context("spare key server room")


def test_an_emoji_is_a_keyword(chat):
    chat.write_many([{"text": "I love 🍕", "key": "a"}, {"text": "Well done 👍🏽", "key": "b"}])
    assert [hit.record.key for hit in chat.search("👍", min_score=0.5)] == ["b"]


def test_a_long_record_does_not_take_the_room_of_the_next(chat):
    chat.write_many(
        [{"text": f"{FACT} {FILLER[:600]}", "key": "a"}, {"text": "The shed key is lost", "key": "b"}]
    )
    alone = chat.context(FACT, k=1, count_tokens=len, max_tokens=10_000)
    assert len(chat.context(FACT, count_tokens=len, max_tokens=len(alone)).records) == 2


@pytest.mark.parametrize("before", range(270, 290, 4))
def test_a_secret_that_two_passages_share_is_masked(chat, before):
    chat.write(f"{'w' * before} pay 4111 1111 1111 1111 for the flowerpot today. {FILLER}")
    for query in ("flowerpot today", "pay 4111"):
        block = chat.context(query, min_score=0)
        assert "excerpt" in block and "111" not in block


def test_a_record_with_a_vector_of_its_own_is_still_quoted_by_its_keywords(chat):
    chat.write(REPORT, vector=np.ones(64))
    assert FACT in chat.context("flowerpot")


def test_no_passage_of_another_text_than_the_records_is_shown(chat):
    chat.write("A summary", index=REPORT)
    assert chat.search("flowerpot")[0].passage is None


def test_passages_follow_replacement_quarantine_and_compaction(chat, admin):
    kept = chat.write(f"{FILLER[:900]}. Walruses like clams and other shellfish.", key="kept")
    for round in range(45):
        chat.write(f"{FILLER[:400]}. This is the draft that is called number{round}.", key="draft")
        assert f"number{round}." in chat.search(f"number{round}")[0].passage
    assert "Walruses" in chat.search("walrus")[0].passage
    admin.quarantine(kept.id, cascade=False)
    assert [hit.record.key for hit in chat.search("walrus")] == ["draft"]


def test_an_erasure_by_meaning_looks_at_passages(chat, admin):
    record = chat.write(REPORT)
    plan = admin.plan_erasure(query=FACT.replace("blue", "green"), min_score=0.8)
    assert record.id in json.dumps(vars(plan), default=str)


def test_reindex_gives_passages_to_a_memory_that_had_none(open_memory, monkeypatch):
    with monkeypatch.context() as earlier:
        earlier.setattr(passages, "split", lambda text: [])
        earlier.setattr(Embedding, "stored", json.dumps({"name": "hashed_words", "size": 64}))
        open_memory().conversation(JANE).write(REPORT)
    memory, meaning = open_memory(), hashed_words([FACT])[0]
    assert memory.conversation(JANE).search(vector=meaning)[0].score < 0.7
    assert (memory.reindex(hashed_words).records, memory.reindex(hashed_words).records) == (1, 0)
    assert memory.conversation(JANE).search(vector=meaning)[0].score > 0.99
    assert memory.admin(DANA).verify().ok
