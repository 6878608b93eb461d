"""What makes one turn of a dialogue likelier than another to hold an answer, whatever its subject."""

import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from governed_memory.index.terms import terms
from governed_memory.index.view import Columns, Rows, Vectors, View, digest

# With fewer dated turns, nothing is known of what is usual among them.
_DIALOGUE_TURNS = 20
_SAMPLED_TURNS = 512
_SMALL_TALK = 0.4
_BY_ANOTHER = 0.1
_SHORT = 0.3
_WITHOUT_A_TIME = 0.15
_ONLY_ASKS = 0.5
_SPEAKER = re.compile(r"([^\W\d][\w .'-]{0,30}): ")
_SENTENCE = re.compile(r"[^.!?\n\u3002\uff01\uff1f]+[?\uff1f]?")
_TIME = re.compile(
    r"\b(?:(?:yester|to|mon|tues|wednes|thurs|fri|satur|sun)?days?|tonight|tomorrow|ago|last|next|recently"
    r"|week(?:end)?s?|months?|years?|(?:19|20)\d\d)\b"
)
_ASKS_WHEN = re.compile(r"\b(?:how long|(?:what|which) (?:date|day|month|year))\b|^\W*when\b")


class Turn(NamedTuple):
    """`speaker` is a hash of the name before a colon, and `asking` the share of the text in questions."""

    speaker: int = 0
    asking: float = 0.0
    tells_time: bool = False


def read_turn(text: str) -> Turn:
    names = terms(label[1]) if (label := _SPEAKER.match(text)) else []
    return Turn(digest(names[0]) if names else 0, share_asking(text), bool(_TIME.search(text.lower())))


def share_asking(text: str) -> float:
    """The share of the text that is in sentences with a question mark."""
    if "?" not in text and "\uff1f" not in text:
        return 0
    return sum(len(each) for each in _SENTENCE.findall(text) if each[-1] in "?\uff1f") / len(text)


class Dialogue:
    """One query's view of the permitted dated turns of a space."""

    def __init__(self, columns: Columns, turns: Rows, text: str, query_terms: Sequence[str]) -> None:
        self._columns = columns
        self.usual: Vectors = columns.vector[turns[:: -(-len(turns) // _SAMPLED_TURNS)]].mean(axis=0)
        self._mean_length = max(float(columns.length[turns].mean()), 1)
        named = np.array([digest(term) for term in query_terms], np.int64)
        self._speakers = named[np.isin(named, columns.speaker[turns])]
        self._asks_when = bool(_ASKS_WHEN.search(text.lower()))

    @classmethod
    def of(cls, view: View, text: str, query_terms: Sequence[str]) -> "Dialogue | None":
        if not (text and view.space.has_turns):
            return None
        turns = view.rows[view.selected(view.columns.dated)]
        return cls(view.columns, turns, text, query_terms) if len(turns) >= _DIALOGUE_TURNS else None

    def small_talk(self, rows: Rows, to_usual: Vectors) -> Vectors:
        """What to take off each cosine. A turn that is like all the others is near to every question."""
        likeness = to_usual - self.usual @ self.usual
        return np.asarray(_SMALL_TALK * likeness * self._columns.dated[rows], np.float32)

    def worth(self, rows: Rows) -> Vectors:
        """What to multiply each score by."""
        columns = self._columns
        worth = 1 - _SHORT * np.exp(-columns.length[rows] / self._mean_length)
        # Cubed, so that a turn which tells something and then asks back loses next to nothing.
        worth *= 1 - _ONLY_ASKS * columns.asking[rows] ** 3
        if len(self._speakers):
            worth *= 1 - _BY_ANOTHER * ~np.isin(columns.speaker[rows], self._speakers)
        if self._asks_when:
            worth *= 1 - _WITHOUT_A_TIME * ~columns.tells_time[rows]
        return np.where(columns.dated[rows], worth, 1).astype(np.float32)
