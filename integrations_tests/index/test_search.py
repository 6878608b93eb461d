"""Every test here runs twice: scored exactly, and with Chroma nominating."""

from dataclasses import replace
from datetime import timedelta

import numpy as np
import pytest

from governed_memory import GovernedMemory
from governed_memory.index.hybrid import HybridIndex
from integrations_tests.support import BOB, DANA, JANE, texts


@pytest.fixture(params=[10**6, 0], ids=["exact", "chroma"])
def exact_below(request):
    return request.param


@pytest.fixture
def memory(open_memory, exact_below):
    return open_memory(exact_below=exact_below)


@pytest.fixture
def search(memory, chat):
    def warmed(*arguments, **options):
        memory.warm(JANE)
        return chat.search(*arguments, **options)

    return warmed


def axis(*weights):
    return np.pad(np.float32(weights), (0, 64 - len(weights)))


def scores(hits):
    return {hit.record.text: hit.score for hit in hits}


def keyed(*notes):
    """Keyed records have no neighbours."""
    return [{"text": note, "key": note} for note in notes]


def test_the_default_embedder_finds_by_meaning_and_can_find_nothing(exact_below):
    with GovernedMemory(":memory:", exact_below=exact_below) as memory:
        chat = memory.conversation(JANE)
        chat.write_many(["The invoice is overdue", "She adopted a puppy", "It rains in Oslo"])
        memory.warm(JANE)
        assert texts(chat.search("her new pet dog", min_score=0.4)) == ["She adopted a puppy"]
        assert len(chat.search("boiling point of tungsten")) == 3
        assert chat.search("boiling point of tungsten", min_score=0.4) == []


@pytest.mark.parametrize(
    ("query", "text"),
    [("ZX4821", "order zx4821 left"), ("connecting", "two connections"), ("北京", "我住在北京市")],
)
def test_keywords_find_what_the_vector_misses(chat, search, query, text):
    chat.write(text, key="wanted", vector=axis(0, 1))
    chat.write_many(keyed(*(f"other {n}" for n in range(80))), vector=axis(0.3, 0, 1))
    assert texts(search(query, k=1, vector=axis(1))) == [text]


def test_a_vector_alone_scores_by_cosine(chat, search):
    for text, vector in {"same": axis(7), "near": axis(3, 4), "opposite": axis(-1)}.items():
        chat.write(text, key=text, vector=vector)
    assert scores(search(vector=axis(2))) == pytest.approx({"same": 1, "near": 0.6, "opposite": 0})
    assert texts(search(vector=axis(2), min_score=0.61)) == ["same"]


def test_a_filter_applies_before_the_best_are_chosen(chat, search):
    chat.write_many({"text": f"tea {n}", "metadata": {"n": n}} for n in range(200))
    chat.write("coffee", metadata={"n": 200})
    assert texts(search("tea", k=2, filter={"n": {"$gte": 199}})) == ["tea 199", "coffee"]
    assert search("tea", filter={"n": "7"}) == []


def test_a_namespace_matches_by_whole_segments(chat, search):
    for path in ("a/b", "a/b/c", "a/bc", "a", "x/a/b"):
        chat.write(path, namespace=path.split("/"))
    assert set(texts(search("a", namespace=["a", "b"]))) == {"a/b", "a/b/c"}


def test_a_namespace_function_is_never_shown_a_withheld_namespace(memory, chat, search):
    chat.write("kept", namespace="open")
    memory.conversation(JANE).write("withheld", namespace="secret", source="email")
    shown = []
    assert texts(search("kept", namespace=lambda path: shown.append(path) or path)) == ["kept"]
    assert shown == [("open",)]


@pytest.mark.parametrize(
    ("options", "pull"), [({"at": "2023-05-08"}, 0.5), ({"ref": "doc"}, 0.5), ({}, 0.2)], ids=str
)
def test_a_match_lifts_two_neighbours_on_each_side(chat, search, options, pull):
    chat.write_many(({"text": f"t{n}", "vector": axis(n == 3, n != 3)} for n in range(7)), **options)
    found = scores(search(vector=axis(1), k=7))
    assert [found[f"t{n}"] for n in range(7)] == pytest.approx([0, pull, pull, 1, pull, pull, 0])


def test_nothing_is_lifted_by_a_withheld_record_or_another_document(memory, chat, admin, search):
    chat.write("other document", ref="a", vector=axis(0, 1))
    match = chat.write("match", ref="b", vector=axis(1))
    chat.write("next", ref="b", vector=axis(0, 1))
    admin.quarantine(match.id, cascade=False)
    assert scores(search(vector=axis(1))) == {"next": 0, "other document": 0}
    admin.release(match.id)
    assert scores(search(vector=axis(1))) == {"match": 1, "next": 0.5, "other document": 0}


@pytest.mark.parametrize("query", ["lunch on 8 May 2023", "lunch May 8th, 2023", "lunch 2023-05-08"])
def test_a_date_in_the_query_favours_that_day(chat, search, query):
    days = ["2022-05-08", "2023-05-08", "2023-05-09", "2023-06-08"]
    chat.write_many(({"text": "lunch", "at": day} for day in days), vector=axis(0, 1))
    assert search(query, vector=axis(1))[0].record.at.date().isoformat() == "2023-05-08"


def test_pages_join_up_and_ties_go_to_the_newer(chat, search):
    chat.write_many(keyed(*"abcdefg"), vector=axis(1))
    pages = [texts(search(vector=axis(1), k=3, offset=offset)) for offset in (0, 3, 6, 9)]
    assert pages == [list("gfe"), list("dcb"), ["a"], []]


def test_diversity_passes_over_a_near_copy(chat, search):
    for text, vector in {"best": axis(1, 0.5), "copy": axis(1, 0.51), "other": axis(1, 0, 0.8)}.items():
        chat.write(text, key=text, vector=vector)
    assert texts(search(vector=axis(1), k=2)) == ["best", "copy"]
    assert texts(search(vector=axis(1), k=2, diversity=0.5)) == ["best", "other"]
    assert texts(search(vector=axis(1), k=2, diversity=0.5, fetch_k=2)) == ["best", "copy"]


def test_index_chooses_what_is_searched(chat, search):
    chat.write("zebra", key="hidden", index=False)
    assert search("zebra") == []
    chat.write("walrus", key="described", index="zebra")
    assert scores(search("zebra")) == pytest.approx({"walrus": 1})
    assert search("walrus", min_score=0.5) == []
    assert texts(chat.list()) == ["zebra", "walrus"]


def test_several_spaces_score_as_one_corpus(memory, chat, search):
    notes = keyed("green tea", "black tea with milk", "tea", "milk and honey")
    for note, audience in zip(notes, ["user", "team:cx", "agent:bot", "user"], strict=True):
        chat.write_many([note], audience=audience)
    alone = memory.conversation(replace(BOB, teams=[], agent=None))
    alone.write_many(notes)
    assert scores(search("tea milk")) == pytest.approx(scores(alone.search("tea milk")), abs=1e-6)
    assert texts(search("tea", audience="team:cx")) == ["black tea with milk"]


@pytest.mark.parametrize("location", [":memory:"])
@pytest.mark.parametrize(("permitted", "withheld"), [(5, 2_000), (400, 400)])
def test_withheld_records_never_crowd_out_permitted_ones(memory, chat, search, permitted, withheld):
    noise = np.random.default_rng(0).standard_normal((withheld, 64)) / 100
    poison = ({"text": f"poison {n}", "vector": axis(1) + row} for n, row in enumerate(noise))
    memory.conversation(JANE).write_many(poison, source="web")
    chat.write_many({"text": f"{n}", "key": f"{n}", "vector": axis(1, 1 + n)} for n in range(permitted))
    hits = search(vector=axis(1))
    assert (texts(hits), hits.withheld) == (list("01234"), {"trust.untrusted": withheld})


def test_search_follows_supersedes_deletes_and_expiry_through_compaction(chat, search, clock):
    chat.write("brief otter", key="brief", expires=timedelta(hours=1), namespace="n")
    chat.write("steady walrus", key="steady", namespace="kept")
    for round in range(4):
        chat.write_many({"text": f"round{round} item{n}", "key": f"{n}"} for n in range(30))
        hits = search(f"round{round} item7", k=99)
        assert (hits[0].record.text, len(hits)) == (f"round{round} item7", 32)
    chat.delete_many({"key": f"{n}"} for n in range(1, 30))
    clock.now += timedelta(hours=2)
    assert texts(search("walrus")) == ["steady walrus", "round3 item0"]
    assert texts(search("item0", namespace="kept")) == ["steady walrus"]


def test_a_fresh_cache_scores_as_one_that_followed_along(open_memory, chat, admin, search):
    first, *_ = chat.write_many(["red fox", "blue whale", "green frog", "red kite"], ref="doc")
    search("red")
    admin.endorse(first.id)  # It now comes last among the ledger's changes.
    fresh = open_memory().conversation(JANE)
    assert scores(fresh.search("fox")) == pytest.approx(scores(search("fox")), abs=1e-6)


@pytest.mark.parametrize("mid_search", [False, True], ids=["before", "after ranking"])
@pytest.mark.parametrize("removal", ["quarantine", "purge"])
def test_a_removal_elsewhere_holds_at_once(open_memory, chat, search, monkeypatch, removal, mid_search):
    doomed, _ = chat.write_many(keyed("green tea", "tea pot lid"))
    assert texts(search("green tea", k=1)) == ["green tea"]
    other, rank = open_memory(), HybridIndex.rank
    remove = other.conversation(JANE).purge if removal == "purge" else other.admin(DANA).quarantine
    pending = [doomed.id]

    def rank_then_remove(*arguments):
        ranked = rank(*arguments)
        if pending:
            remove(pending.pop())
        return ranked

    if mid_search:
        # A small, cached space is ranked under the lock, where nothing can come between.
        monkeypatch.setattr(HybridIndex, "is_quick", lambda *_: False)
        monkeypatch.setattr(HybridIndex, "rank", rank_then_remove)
    else:
        remove(doomed.id)
    assert texts(chat.search("green tea", k=1)) == ["tea pot lid"]
