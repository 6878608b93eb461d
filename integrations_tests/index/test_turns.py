"""In a dialogue, of turns that are equally near the query, which one comes first."""

import numpy as np
import pytest

from governed_memory.index.terms import terms
from integrations_tests.support import JANE, texts

AXES = np.eye(64)
DAY = "2023-05-08"


@pytest.fixture(params=[10**6, 0], ids=["exact", "chroma"])
def best(request, open_memory):
    """The first hit among `turns` and 30 others. Each has a thread of its own; a tie goes to the last."""
    memory = open_memory(exact_below=request.param)

    def search(query, *turns):
        memory.conversation(JANE).write_many(["Ana: ok then"] * 30, at=DAY, vector=AXES[1])
        for turn in turns:
            memory.conversation(JANE).write_many(turn, at=DAY, vector=AXES[0] + AXES[2])
        memory.warm(JANE)
        return texts(memory.conversation(JANE).search(query, 1, vector=AXES[0]))[0]

    return search


@pytest.mark.parametrize(
    ("query", "better", "worse"),
    [
        ("What does Ana drink?", "Ana: green tea, Ben", "Ben: green tea, Ana"),
        ("When was the trip?", "Ben: trip done yesterday", "Ben: trip done happily"),
        ("favourite drink", "Ben: green tea.", "Ben: green tea?"),
        ("favourite drink", "Ben: green tea, brewed cold overnight", "Ben: nice"),
    ],
    ids=["speaker", "time", "statement", "substance"],
)
def test_the_likelier_turn_wins(best, query, better, worse):
    assert best(query, [better], [worse]) == better


def test_a_question_and_its_answer_cover_the_query_between_them(best):
    found = best("violin teacher", ["violin now", "teacher here"], ["teacher there"], ["violin then"])
    assert found in ("violin now", "teacher here")


def test_a_turn_like_all_the_others_gives_way(chat):
    chat.write_many(["ok then"] * 30, at=DAY, vector=AXES[1])
    for text, other in (("unusual", 2), ("usual", 1)):
        chat.write(text, at=DAY, namespace=text, vector=AXES[0] + AXES[other])
    assert texts(chat.search("zebra", 2, vector=AXES[0])) == ["unusual", "usual"]


def test_notes_beside_a_dialogue_keep_their_scores(chat):
    chat.write("Is this a note?", key="note", vector=AXES[0] + AXES[1])
    before = chat.search("zebra", 1, vector=AXES[0])[0].score
    chat.write_many(["Ana: ok then"] * 30, at=DAY, vector=AXES[1])
    assert chat.search("zebra", 1, vector=AXES[0])[0].score == before


def test_irregular_verbs_match_their_plain_form():
    assert terms("bought went written") == terms("buying go writes")
