"""A second opinion on the best permitted candidates, from a model that reads query and text together."""

import threading
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from governed_memory.errors import EmbedderError, InvalidInput
from governed_memory.index.fusion import SEQUENCE_PULL
from governed_memory.index.onnx_model import tokenizable
from governed_memory.index.ranking import Query, Ranked, _diversified
from governed_memory.index.terms import _MONTHS
from governed_memory.index.view import View
from governed_memory.ledger.embedding import searchable_text
from governed_memory.ledger.record_rows import Content

CANDIDATES = 30
_MODEL_SHARE = 0.5
_TEMPERATURE = 4.0
# A long turn before it must not push the record itself out of the model's window.
_CONTEXT_CHARS = 400
_MAX_TOKENS = 8_192
_BATCH = 8

# Gives the contents of those of the records that still exist, by id.
Contents = Callable[[Sequence[str]], dict[str, Content]]


class Reranker:
    def __init__(self, spec: object) -> None:
        if isinstance(spec, type):
            raise InvalidInput(f"reranker= got the class {spec.__name__}; pass an instance of it.")
        if isinstance(spec, str) and not spec.strip():
            raise InvalidInput("reranker= is blank. Name a cross-encoder, or pass None for no reranking.")
        self._score: Callable[[str, list[str]], object]
        if isinstance(spec, str | Path) or (hasattr(spec, "predict") and hasattr(spec, "rank")):
            self._score = _CrossEncoder(spec)
        elif callable(spec):
            self._score = spec
        else:
            raise InvalidInput(
                "reranker= takes a cross-encoder's name, folder or object, or a function from a query and "
                f"texts to scores, not {type(spec).__name__}."
            )

    def rank(
        self,
        views: Sequence[View],
        query: Query,
        first_stage: Callable[[Sequence[View], Query], list[Ranked]],
        text: str,
        contents: Contents,
    ) -> list[Ranked]:
        """The model's share is 0 for records past the candidates, so every page is cut from one order."""
        wanted, pool = query.offset + query.k, max(CANDIDATES, query.pool)
        found = first_stage(views, replace(query, k=max(wanted, pool), offset=0, min_score=0, diversity=0))
        passages = _passages(views, found[:pool], contents)
        opinions = dict(zip(passages, self._scores(text, list(passages.values())).tolist(), strict=True))
        blended = [
            each._replace(score=(1 - _MODEL_SHARE) * each.score + _MODEL_SHARE * opinions.get(each.id, 0))
            for each in found
        ]
        kept = [each for each in blended if each.score >= query.min_score]
        kept.sort(key=lambda each: each[:2], reverse=True)
        if query.diversity:
            kept = _diversified(kept[: max(wanted, query.pool)], wanted, query.diversity)
        return kept[query.offset : wanted]

    def _scores(self, query: str, texts: list[str]) -> NDArray[np.float64]:
        try:
            scores = np.fromiter(self._score(query, texts) if texts else (), np.float64)  # type: ignore[call-overload]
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
        return np.asarray(scores)


def _passages(views: Sequence[View], candidates: Sequence[Ranked], contents: Contents) -> dict[str, str]:
    """By id: the record's date, the end of the turn before it, and its text. An answer alone says little."""
    earlier = {each.id: _turn_before(views, each.position) for each in candidates}
    known = contents([*earlier, *filter(None, earlier.values())])
    passages = {}
    for id, before in earlier.items():
        if content := known.get(id):
            date = (
                content.at and f"{content.at.day} {_MONTHS[content.at.month - 1].title()} {content.at.year}"
            )
            context = searchable_text(known[before])[-_CONTEXT_CHARS:] if before in known else None
            passages[id] = "\n".join(filter(None, (date, context, searchable_text(content))))
    return passages


def _turn_before(views: Sequence[View], position: int) -> str:
    """Its id, if there is one. A view holds only permitted records."""
    for view in views:
        at = int(view.positions.searchsorted(position))
        if 0 < at < len(view) and view.positions[at] == position:
            before, row = view.rows[at - 1 : at + 1]
            columns = view.columns
            if columns.pull[row] == SEQUENCE_PULL and columns.thread[before] == columns.thread[row]:
                return view.entry(at - 1).id
    return ""


class _CrossEncoder:
    """Loads on first use. Calls take turns, since each one reconfigures the shared tokenizer."""

    def __init__(self, source: object) -> None:
        self._model: Any = source
        self._turn = threading.Lock()

    def __call__(self, query: str, texts: list[str]) -> object:
        asked = tokenizable(query, _MAX_TOKENS)
        pairs = [(asked, tokenizable(text, _MAX_TOKENS)) for text in texts]
        with self._turn:
            if isinstance(self._model, str | Path):
                self._model = _open(self._model)
            return self._model.predict(
                pairs, batch_size=_BATCH, show_progress_bar=False, activation_fn=_squashed
            )


def _squashed(logits: Any) -> Any:
    """A plain sigmoid would put most candidates at 0, and lose their order in the blend."""
    return (logits / _TEMPERATURE).sigmoid()


def _open(location: str | Path) -> Any:
    try:
        from sentence_transformers import CrossEncoder
    except ImportError as error:
        raise EmbedderError(
            "A reranker given by name or folder needs sentence-transformers: "
            "pip install 'governed-memory[sentence-transformers]'."
        ) from error
    try:
        try:
            return CrossEncoder(str(location), local_files_only=True)
        except OSError:
            if isinstance(location, Path):
                raise
            return CrossEncoder(location)
    except Exception as error:
        raise EmbedderError(
            f"The reranker {str(location)!r} failed to load with {type(error).__name__}. "
            "Check its name or folder, and that Hugging Face can be reached for the first download."
        ) from error
