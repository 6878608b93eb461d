import math
import sys
from datetime import UTC, datetime
from pathlib import Path
from types import SimpleNamespace

import pytest

from governed_memory import EmbedderError, GovernedMemory, InvalidInput
from integrations_tests.support import BOB, DANA, JANE, hashed_words, texts
from langchain_governed_memory import GovernedRetriever

NOTES = ["tea in the morning", "tea with milk", "a cup of oolong"]


class Judge:
    """Approves of oolong, and keeps what it was shown."""

    def __init__(self):
        self.shown, self.meanwhile = [], lambda: None

    def __call__(self, query, texts):
        self.shown += texts
        self.meanwhile()
        return [float(text.endswith("oolong")) for text in texts]


@pytest.fixture
def judge():
    return Judge()


@pytest.fixture
def memory(open_memory, judge):
    return open_memory(reranker=judge, lock_timeout=5)


def fill(memory, notes=NOTES, **options):
    items = [{"text": text, "key": text[:100]} for text in notes]
    return memory.conversation(JANE).write_many(items, **{"source": "user"} | options)


def scores(hits):
    return {hit.record.text: hit.score for hit in hits}


def test_it_raises_the_scores_of_what_it_approves(open_memory, memory, chat):
    fill(memory)
    plain = scores(open_memory().conversation(JANE).search("cup of tea with milk"))
    raised = scores(chat.search("cup of tea with milk"))
    assert raised == pytest.approx(plain | {NOTES[2]: plain[NOTES[2]] + 0.8 * (1 - plain[NOTES[2]])})
    assert list(raised.values()) == sorted(raised.values(), reverse=True)


def test_adapters_contexts_and_searches_of_the_past_get_it(memory, chat):
    fill(memory)
    (document,) = GovernedRetriever(memory=memory, k=1, principal=JANE).invoke("any morning drink")
    assert document.page_content == NOTES[2]
    assert texts(chat.context("any morning drink", k=1).records) == [NOTES[2]]
    assert texts(chat.search("any morning drink", k=1, include_history=True)) == [NOTES[2]]


def test_it_sees_permitted_records_only_even_as_context(memory, chat, judge):
    at = datetime(2023, 5, 8, tzinfo=UTC)
    turns = memory.conversation(JANE).write_many(["which tea?", "secret", "oolong"], source="user", at=at)
    memory.admin(DANA).quarantine(turns[1].id, cascade=False)
    memory.conversation(BOB).write("bob's tea", source="user")
    fill(memory, ["filtered tea"], metadata={"hidden": True})
    chat.search("tea", filter={"hidden": None})
    assert sorted(judge.shown) == [
        "8 May 2023\noolong",
        "8 May 2023\nwhich tea?",
        "8 May 2023\nwhich tea?\noolong",
    ]


def test_only_what_is_returned_is_read(memory, chat, admin, judge):
    winner = fill(memory)[2]
    fill(memory, ["a page about tea"], source="web")
    assert texts(chat.search("any drink", k=1, include_untrusted=True)) == [NOTES[2]]
    assert "a page about tea" in judge.shown
    assert admin.events(last=1)[0].records == (winner.id,)
    assert chat.write("a thought", source="user").label.trust == "trusted"


def test_it_runs_outside_the_lock_and_its_winner_is_checked_again(open_memory, memory, chat, judge):
    winner = fill(memory)[2]
    assert texts(chat.search("any drink", k=1)) == [NOTES[2]]
    other = open_memory(lock_timeout=5).admin(DANA)
    judge.shown, judge.meanwhile = [], lambda: other.quarantine(winner.id, cascade=False)
    assert sorted(texts(chat.search("any drink", k=2))) == NOTES[:2]
    assert sorted(judge.shown) == sorted(NOTES)


def test_pages_are_cut_from_one_order_at_a_fixed_cost(memory, chat, judge):
    fill(memory, [f"tea number {n} {'oolong' if n % 3 else 'black'}" for n in range(40)])
    whole = texts(chat.search("tea", k=40))
    assert len(judge.shown) == 30
    assert [text for at in range(0, 40, 8) for text in texts(chat.search("tea", k=8, offset=at))] == whole
    judge.shown = []
    chat.search("tea", fetch_k=35)
    assert len(judge.shown) == 35


def test_min_score_and_diversity_use_the_raised_scores(memory, chat):
    fill(memory, [*NOTES, "a cup of  oolong"])
    assert {text[-6:] for text in texts(chat.search("any drink", min_score=0.8))} == {"oolong"}
    first, second = texts(chat.search("any drink", k=2, diversity=0.9))
    assert (first.endswith("oolong"), second.endswith("oolong")) == (True, False)


def test_it_is_not_asked_without_words_or_candidates(memory, chat, judge):
    judge.meanwhile = lambda: 1 / 0
    assert not chat.search("tea")
    fill(memory)
    assert texts(chat.search(vector=hashed_words(NOTES)[0], k=1)) == [NOTES[0]]


@pytest.mark.parametrize("location", ["sqlite"], indirect=True)
@pytest.mark.parametrize(
    ("reranker", "message"),
    [
        (lambda query, texts: {}[query], "failed with KeyError"),
        (lambda query, texts: None, "one number for each text"),
        (lambda query, texts: [0.5], "1 scores for 3 texts"),
        (lambda query, texts: [-4.2] * 3, "sigmoid"),
        (lambda query, texts: [math.nan] * 3, "from 0 to 1"),
    ],
)
def test_one_that_fails_is_an_error_and_nothing_is_read(open_memory, reranker, message):
    memory = open_memory(reranker=reranker)
    fill(memory)
    with pytest.raises(EmbedderError, match=message) as raised:
        memory.conversation(JANE).search("oolong")
    assert "oolong" not in str(raised.value)
    assert "search" not in [event.operation for event in memory.admin(DANA).events()]


@pytest.mark.parametrize("reranker", [" ", Judge, 7])
def test_what_is_no_reranker_is_refused(reranker):
    with pytest.raises(InvalidInput, match="reranker="):
        GovernedMemory(":memory:", reranker=reranker)


@pytest.mark.parametrize("folder", ["~/judge", "./judge", "judge", Path("judge")])
def test_a_folder_is_found_from_where_the_memory_was_opened(tmp_path, monkeypatch, folder):
    opened = []

    def cross_encoder(location, **options):
        opened.append(location)
        return SimpleNamespace(predict=lambda pairs, **options: [0.5] * len(pairs))

    monkeypatch.setitem(sys.modules, "sentence_transformers", SimpleNamespace(CrossEncoder=cross_encoder))
    monkeypatch.setenv("HOME", str(tmp_path))
    (tmp_path / "judge").mkdir()
    monkeypatch.chdir(tmp_path)
    with GovernedMemory(":memory:", embedder=hashed_words, reranker=folder) as memory:
        monkeypatch.chdir(tmp_path.parent)
        fill(memory)
        memory.conversation(JANE).search("tea")
    assert opened == [str(tmp_path / "judge")]


@pytest.mark.torch
def test_a_real_cross_encoder_by_name_or_as_an_object(tmp_path):
    from sentence_transformers import CrossEncoder

    name, answer = "cross-encoder/ms-marco-MiniLM-L6-v2", "Paris is France's capital city."
    notes = [answer, "What is the capital of Spain, I wonder?", "capital " * 5_000]
    found = []
    for reranker in (None, name, CrossEncoder(name)):
        with GovernedMemory(":memory:", embedder=hashed_words, reranker=reranker) as memory:
            fill(memory, notes)
            found.append(scores(memory.conversation(JANE).search("What is the capital of France?")))
    assert found[1] == pytest.approx(found[2])
    assert next(iter(found[1])) == answer
    assert found[0][answer] < found[1][answer] <= 1
    with GovernedMemory(":memory:", embedder=hashed_words, reranker=tmp_path / "absent") as memory:
        fill(memory)
        with pytest.raises(EmbedderError, match="failed to load"):
            memory.conversation(JANE).search("tea")
