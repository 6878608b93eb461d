"""Reordering the best permitted candidates with a model that reads the query and a text together."""

import threading
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from governed_memory.errors import EmbedderError, InvalidInput
from governed_memory.index.models import load_model, model_location, tokenizable
from governed_memory.index.ranking import SEQUENCE_PULL, Query, Ranked, diversified
from governed_memory.index.terms import MONTHS
from governed_memory.index.view import View
from governed_memory.ledger.forks import PerProcess
from governed_memory.ledger.records import Content
from governed_memory.ledger.transaction import searchable_text

CANDIDATES = 30
# How far towards 1 the model's full approval moves a score.
_PULL = 0.8
# A plain sigmoid would put most candidates at 0, and lose their order.
_TEMPERATURE = 2
# A long turn before it must not push the record itself out of the model's window.
_CONTEXT_CHARS = 400
_MAX_TOKENS = 8_192
_BATCH = 8


class Reranker:
    def __init__(self, spec: object) -> None:
        if isinstance(spec, type):
            raise InvalidInput(f"reranker= got the class {spec.__name__}; pass an instance of it.")
        if isinstance(spec, str) and not spec.strip():
            raise InvalidInput("reranker= is blank. Name a cross-encoder, or pass None for no reranking.")
        self._score: Callable[[str, list[str]], Any]
        if isinstance(spec, str | Path) or (hasattr(spec, "predict") and hasattr(spec, "rank")):
            self._score = _CrossEncoder(spec)
        elif callable(spec):
            self._score = spec
        else:
            raise InvalidInput(
                "reranker= takes a cross-encoder's name, folder or object, or a function from a query and "
                f"texts to scores, not {type(spec).__name__}."
            )

    def scores(self, query: str, texts: list[str]) -> list[float]:
        try:
            scores = np.fromiter(self._score(query, texts), np.float64)
        except EmbedderError:
            raise
        except Exception as error:
            # The message is left out because it may quote the text.
            raise EmbedderError(
                f"The reranker failed with {type(error).__name__}; see this error's __cause__. "
                "It must return one number for each text."
            ) from error
        if len(scores) != len(texts):
            raise EmbedderError(f"The reranker gave {len(scores)} scores for {len(texts)} texts.")
        if not ((scores >= 0) & (scores <= 1)).all():
            raise EmbedderError("The reranker's scores must lie from 0 to 1. Pass logits through a sigmoid.")
        return list(map(float, scores))


def reordered(found: Sequence[Ranked], opinions: Mapping[str, float], query: Query) -> list[Ranked]:
    """The query's page, after raising each candidate's score by the reranker's.

    No score is lowered, so the candidates stay ahead of the records that were not reranked.
    """
    raised = [
        each._replace(score=each.score + (1 - each.score) * _PULL * opinions.get(each.id, 0))
        for each in found
    ]
    kept = [each for each in raised if each.score >= query.min_score]
    kept.sort(key=lambda each: each[:2], reverse=True)
    wanted = query.offset + query.k
    if query.diversity:
        kept = diversified(kept[: max(wanted, query.pool)], wanted, query.diversity)
    return kept[query.offset : wanted]


def passages(content: Content, before: Content | None, span: tuple[int, int] | None = None) -> list[str]:
    """The texts that the model scores for a record: it alone, it after the turn before, and its best passage.

    The turn before explains a short answer but dilutes a full one, so both are tried.
    """
    at, text = content.at, searchable_text(content)
    date = f"{at.day} {MONTHS[at.month - 1].title()} {at.year}\n" if at else ""
    texts = [text] if before is None else [text, f"{searchable_text(before)[-_CONTEXT_CHARS:]}\n{text}"]
    if span:
        texts.append(text[slice(*span)])
    return [date + each for each in texts]


def turn_before(views: Sequence[View], position: int) -> str:
    """The id of the permitted turn just before the record at `position`, or the empty string."""
    for view in views:
        at = int(view.positions.searchsorted(position))
        if 0 < at < len(view) and view.positions[at] == position:
            before, row = view.rows[at - 1 : at + 1]
            columns = view.columns
            if columns.pull[row] == SEQUENCE_PULL and columns.thread[before] == columns.thread[row]:
                return view.id(at - 1)
    return ""


class _CrossEncoder:
    """A cross-encoder, loaded on first use. Calls hold a lock, since each reconfigures the tokenizer."""

    def __init__(self, source: object) -> None:
        self._model: Any = model_location(source) if isinstance(source, str | Path) else source
        self._lock = PerProcess(threading.Lock)

    def __call__(self, query: str, texts: list[str]) -> object:
        asked = tokenizable(query, _MAX_TOKENS)
        pairs = [(asked, tokenizable(text, _MAX_TOKENS)) for text in texts]
        with self._lock.get():
            if isinstance(self._model, str | Path):
                self._model = load_model("CrossEncoder", self._model, "reranker")
            return self._model.predict(
                pairs,
                batch_size=_BATCH,
                show_progress_bar=False,
                activation_fn=lambda logits: (logits / _TEMPERATURE).sigmoid(),
            )
