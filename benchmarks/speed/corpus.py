"""Made-up texts and their vectors, the same in every process.

A text has stop words, words of its topic, and words from a Zipf distribution. Its vector is the sum of its
words', so meaning clusters by topic and overlaps with keywords, as in real text.
"""

from itertools import product

import numpy as np
from langchain_core.embeddings import Embeddings

from governed_memory.index.models import OnnxMiniLM

DIMENSIONS = 384
TOPICS = 200

_STOP_WORDS = ["the", "a", "of", "to", "and", "in", "is", "for", "with", "that"]
_TOPIC_WORDS, _COMMON_WORDS = 50, 10_000
_SYLLABLES = ["".join(letters) for letters in product("bdfgklmnprtvz", "aiou")]
_WORDS = np.array(["".join(parts) for parts in product(_SYLLABLES, repeat=3)][::7])
# Ranks from 30 on: the commonest words of a language are its stop words.
_ZIPF = np.cumsum(1 / np.arange(30, 30 + _COMMON_WORDS))


def topic_of(number):
    return number % TOPICS


def text(number):
    """Twenty words."""
    return _sentence(np.random.default_rng([0, number]), topic_of(number), 8, 6, 6)


def query(number):
    """Six words."""
    return _sentence(np.random.default_rng([1, number]), topic_of(number), 2, 2, 2)


def _sentence(random, topic, stop, topical, common):
    own = _COMMON_WORDS + topic * _TOPIC_WORDS + random.integers(_TOPIC_WORDS, size=topical)
    general = _ZIPF.searchsorted(random.random(common) * _ZIPF[-1])
    words = [*_WORDS[own], *_WORDS[general], *(_STOP_WORDS[at] for at in random.integers(10, size=stop))]
    return " ".join(words[at] for at in random.permutation(len(words)))


class Vectors(Embeddings):
    """While `with_model` is set, each call also runs all-MiniLM-L6-v2, and so costs what embedding does."""

    def __init__(self):
        random, count = np.random.default_rng(2), _COMMON_WORDS + TOPICS * _TOPIC_WORDS
        self._table = random.standard_normal((count, DIMENSIONS), np.float32)
        centres = random.standard_normal((TOPICS, DIMENSIONS), np.float32)
        self._table[_COMMON_WORDS:] += 0.5 * centres.repeat(_TOPIC_WORDS, axis=0)
        self._rows = {word: row for row, word in enumerate(_WORDS[:count].tolist())}
        self._model = OnnxMiniLM()
        self.with_model = False

    def embed_documents(self, texts):
        if self.with_model:
            self._model.encode(texts)
        return [self._vector(each).tolist() for each in texts]

    def embed_query(self, text):
        return self.embed_documents([text])[0]

    def _vector(self, text):
        total = self._table[[self._rows[word] for word in text.split() if word in self._rows] or [0]].sum(
            axis=0
        )
        return total / np.linalg.norm(total)
