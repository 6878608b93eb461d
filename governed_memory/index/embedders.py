"""Turns whatever was passed as `embedder=` into one interface that gives checked unit vectors."""

import json
import math
import threading
from collections.abc import Callable, Iterator, Sequence
from contextvars import copy_context
from pathlib import Path
from queue import Empty, SimpleQueue
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from governed_memory.errors import EmbedderError, InvalidInput
from governed_memory.index import models
from governed_memory.index.models import SentenceModel
from governed_memory.ledger.forks import PerProcess

_Input = TypeVar("_Input")
_MODEL_ATTRIBUTES = ("model", "model_name", "model_id")
# Memories keep its vector, so it must never change.
SAMPLE_TEXT = "On 8 May, Jane asked the bank about a refund, then took her dog home by train and made tea."
# Rounding, 8-bit weights and a service's jitter stay above this cosine. Different models fall far below it.
_SAME_MODEL = 0.98
_LANGCHAIN_METHODS = ("embed_documents", "embed_query")
_LLAMA_INDEX_METHODS = ("get_text_embedding_batch", "get_query_embedding")
_TEXTS_PER_TIMEOUT = 32
_EXPECTED = "It must return one flat list of numbers for each text, all of the same length."
R = TypeVar("R")
_Outcome = tuple[Any, BaseException | None]
_Inbox = SimpleQueue[tuple[Callable[[], object], SimpleQueue[_Outcome]]]
_idle: PerProcess[list[_Inbox]] = PerProcess(list)


class Embedder:
    """Gives documents vectors of unit length (or zero), and raises only `EmbedderError`.

    `name` is the same in every process, and is known without loading the model. Two models may share one,
    so it is the `fingerprint` that tells them apart. `timeout` is as `GovernedMemory`'s `embed_timeout`.
    """

    def __init__(
        self,
        name: str,
        embed_documents: Callable[[list[str]], object],
        embed_query: Callable[[str], object] | None = None,
        timeout: float | None = None,
        share_read: Callable[[str], float] | None = None,
        *,
        is_local: bool = False,
    ) -> None:
        self.is_local = is_local
        self.name = name
        self.timeout = timeout
        self._embed_documents = embed_documents
        self._embed_query = embed_query
        self._share_read = share_read
        self._sample: NDArray[np.float32] | None = None

    @property
    def is_sampled(self) -> bool:
        return self._sample is not None

    def sample(self) -> NDArray[np.float32]:
        """The vector of a fixed text. The model is asked once."""
        if self._sample is None:
            self._sample = self.documents([SAMPLE_TEXT]).reshape(-1)
        return self._sample

    def fingerprint(self) -> str:
        return json.dumps([round(value, 4) for value in self.sample().tolist()])

    def is_recorded_as(self, name: str, fingerprint: str | None) -> bool:
        """Whether this is the embedder that a memory records. Without a fingerprint, the name decides."""
        if fingerprint is None or not (recorded := np.array(json.loads(fingerprint))).any():
            return name == self.name
        sample = self.sample()
        return len(sample) == len(recorded) and bool(sample @ recorded >= _SAME_MODEL)

    def documents(self, texts: Sequence[str]) -> NDArray[np.float32]:
        """Return one row for each text. No texts give shape (0, 0), and the model is not called."""
        raw = self._call(self._embed_documents, list(texts), len(texts)) if len(texts) else []
        return unit_vectors(raw, len(texts))

    def query(self, text: str) -> NDArray[np.float32]:
        """The vector's length is the share of the text that the model could read, where that is known."""
        if self._embed_query is None:
            vectors = self.documents([text])
        else:
            vectors = unit_vectors([self._call(self._embed_query, text, 1)], 1)
        vector = vectors.reshape(-1)
        return vector * np.float32(self._share_read(text)) if self._share_read else vector

    def _call(self, embed: Callable[[_Input], object], given: _Input, count: int) -> object:
        def run() -> object:
            raw = embed(given)
            return list(raw) if isinstance(raw, Iterator) else raw

        seconds = (self.timeout or math.inf) * math.ceil(count / _TEXTS_PER_TIMEOUT)
        try:
            raw = run() if math.isinf(seconds) else _call_with_timeout(seconds, run)
        except _TimedOut:
            raise EmbedderError(
                f"The embedder {self.name!r} did not answer within {seconds:g} seconds, so this call changed "
                "nothing. Try again, or raise embed_timeout=."
            ) from None
        except EmbedderError:
            raise
        except Exception as error:
            # The message is left out because it may quote the text.
            raise EmbedderError(
                f"The embedder {self.name!r} raised {type(error).__name__}; see this error's __cause__."
            ) from error
        return raw


def resolve_embedder(spec: object | None, timeout: float | None = None) -> Embedder:
    """Wrap `spec` without loading any model.

    Raises:
        InvalidInput: `spec` is none of the kinds of embedder.
    """
    embedder = _resolve(spec)
    embedder.timeout = timeout or embedder.timeout
    return embedder


def _resolve(spec: object | None) -> Embedder:
    if spec is None:
        default = models.OnnxMiniLM()
        return Embedder(models.DEFAULT_MODEL, default.encode, share_read=default.share_read, is_local=True)
    if isinstance(spec, Embedder):
        return spec
    if isinstance(spec, type):
        raise InvalidInput(f"embedder= got the class {spec.__name__}; pass an instance of it.")
    if isinstance(spec, str) and not spec.strip():
        raise InvalidInput("embedder= is blank. Name a model, or pass None for the default.")
    return _wrap_model(SentenceModel(spec)) if isinstance(spec, str | Path) else _wrap_object(spec)


def unit_vectors(raw: object, count: int) -> NDArray[np.float32]:
    """Return `raw` as a new matrix of `count` unit rows. A zero row stays zero.

    Raises:
        EmbedderError: `raw` is not `count` equally long, non-empty vectors of finite numbers.
    """
    try:
        matrix = np.asarray(raw)
    except (TypeError, ValueError, RuntimeError) as error:
        raise EmbedderError(f"The embedder gave ragged or unreadable vectors. {_EXPECTED}") from error
    if matrix.dtype.kind not in "fiu":
        raise EmbedderError(f"The embedder gave something other than numbers. {_EXPECTED}")
    if matrix.ndim != 2 and matrix.shape != (0,):
        raise EmbedderError(f"The embedder gave an array of shape {matrix.shape}. {_EXPECTED}")
    if len(matrix) != count:
        raise EmbedderError(f"The embedder gave {len(matrix)} vectors for {count} texts. {_EXPECTED}")
    if count == 0:
        return np.empty((0, 0), dtype=np.float32)
    if matrix.size == 0:
        raise EmbedderError(f"The embedder gave empty vectors. {_EXPECTED}")
    matrix = matrix.astype(np.result_type(matrix.dtype, np.float32))
    peaks = np.abs(matrix).max(axis=1, keepdims=True)
    if not math.isfinite(peaks.max()):
        raise EmbedderError(
            "The embedder gave NaN or infinity. Check it for division by zero and half-precision overflow."
        )
    # Scaling by the largest entry first keeps the squares from overflowing or vanishing.
    is_zero = peaks == 0
    matrix /= peaks + is_zero
    matrix /= np.sqrt((matrix * matrix).sum(axis=1, keepdims=True) + is_zero)
    return np.ascontiguousarray(matrix, dtype=np.float32)


def _wrap_model(model: SentenceModel, name: str | None = None) -> Embedder:
    return Embedder(
        name or model.name, model.documents, model.query, share_read=model.share_read, is_local=True
    )


def _wrap_object(spec: Any) -> Embedder:
    own_name = _first_string(spec, "name")
    class_name = type(spec).__name__
    for methods in (_LANGCHAIN_METHODS, _LLAMA_INDEX_METHODS):
        if all(hasattr(spec, method) for method in methods):
            model_name = _first_string(spec, *_MODEL_ATTRIBUTES)
            name = f"{class_name}:{model_name}" if model_name else class_name
            return Embedder(own_name or name, *(getattr(spec, method) for method in methods))
    if hasattr(spec, "encode_document") and hasattr(spec, "encode_query"):
        return _wrap_model(SentenceModel(spec), own_name)
    if callable(spec):
        return Embedder(own_name or _first_string(spec, "__name__") or class_name, spec)
    raise InvalidInput(
        "embedder= takes a sentence-transformers model name, folder or object, a LangChain Embeddings, "
        f"a LlamaIndex BaseEmbedding, or a function from a list of texts to vectors, not {class_name}."
    )


def _first_string(owner: object, *attributes: str) -> str | None:
    values = (getattr(owner, attribute, None) for attribute in attributes)
    return next((value for value in values if isinstance(value, str) and value), None)


class _TimedOut(Exception):
    """The function did not return in time. It runs on, in a daemon thread."""


def _call_with_timeout(seconds: float, function: Callable[[], R]) -> R:
    """Call `function` in a daemon thread, and wait at most `seconds` for it.

    A `ThreadPoolExecutor` would not do: hung calls would use up its threads, and delay the process's exit.
    """
    idle, context = _idle.get(), copy_context()
    try:
        inbox = idle.pop()
    except IndexError:
        inbox = SimpleQueue()
        threading.Thread(target=_serve, args=(inbox, idle), name="governed-memory-embed", daemon=True).start()
    answers: SimpleQueue[_Outcome] = SimpleQueue()
    inbox.put((lambda: context.run(function), answers))
    try:
        result, error = answers.get(timeout=min(seconds, threading.TIMEOUT_MAX))
    except Empty:
        raise _TimedOut from None
    if error is not None:
        raise error
    return result  # type: ignore[no-any-return]


def _serve(inbox: _Inbox, idle: list[_Inbox]) -> None:
    while True:
        function, answers = inbox.get()
        outcome: _Outcome
        try:
            outcome = function(), None
        except BaseException as error:  # noqa: BLE001  Raised again in the caller's thread.
            outcome = None, error
        idle.append(inbox)
        answers.put(outcome)
        # An idle thread must not keep the last caller's text.
        del function, answers, outcome
