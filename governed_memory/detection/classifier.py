"""The injection scanners: the trained classifier, the rules, their ensemble, and any Hugging Face model."""

import functools
import math
import os
import threading
import zipfile
import zlib
from collections.abc import Iterator, Sequence
from numbers import Real
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import numpy as np
from numpy.typing import NDArray

from governed_memory.detection.features import COLUMNS, features, windows
from governed_memory.detection.injection import find_injection
from governed_memory.detection.protocol import INJECTION, Finding, Scanner, checked_texts
from governed_memory.errors import GovernedMemoryError, InvalidInput
from governed_memory.extras import needs_extra
from governed_memory.ledger.forks import PerProcess

_FORMAT = 1
SHIPPED = Path(__file__).with_name("injection_weights.npz")
_MOST_UNPACKED_BYTES = 4 * COLUMNS
# Every window is a chance of a false alarm, so a long text needs stronger evidence. The cap keeps padding
# from hiding a plain injection.
_FREE_WINDOWS, _MOST_DOUBLINGS, _PENALTY_PER_DOUBLING = 8, 5, 0.1
_MOST_TOKENS = 512
_BATCH_SIZE = 8


class Weights(NamedTuple):
    coefficients: NDArray[np.float32]
    bias: float
    threshold: float

    def scores(self, texts: Sequence[str]) -> list[float]:
        """Each text's score from 0 to 1, which is that of its worst window."""
        counts: list[int] = []

        def counted_windows() -> Iterator[str]:
            for text in texts:
                found = windows(text)
                counts.append(len(found))
                yield from found

        logits: list[float] = []
        for rows, columns, scales in features(counted_windows()):
            logits += (np.bincount(rows, self.coefficients.take(columns), len(scales)) * scales).tolist()
        scores, start = [], 0
        for count in counts:
            logit = max(logits[start : start + count]) + self.bias - _length_penalty(count)
            scores.append((1 + math.tanh(logit / 2)) / 2)
            start += count
        return scores

    def save(self, file: BinaryIO) -> None:
        np.savez_compressed(
            file,
            format=_FORMAT,
            coefficients=self.coefficients.astype(np.float16),
            bias=self.bias,
            threshold=self.threshold,
        )


def load_weights(path: Path) -> Weights:
    try:
        with path.open("rb") as file, np.lib.npyio.NpzFile(file, allow_pickle=False) as arrays:
            members = zipfile.ZipFile(file).infolist()
            if sum(member.file_size for member in members) > _MOST_UNPACKED_BYTES:
                raise ValueError("too large")
            version = int(_numbers(arrays["format"], ()))
            if version == _FORMAT:
                return Weights(
                    _numbers(arrays["coefficients"], (COLUMNS,)).astype(np.float32),
                    float(_numbers(arrays["bias"], ())),
                    checked_threshold(float(_numbers(arrays["threshold"], ()))),
                )
    except OSError as error:
        raise InvalidInput(f"{path} cannot be read: {error.strerror}. Check the path.") from error
    except (
        ValueError,
        KeyError,
        EOFError,
        MemoryError,
        RuntimeError,
        zipfile.BadZipFile,
        zlib.error,
    ) as error:
        raise InvalidInput(
            f"{path} is damaged, or is not a file that `governed-memory scanner train` wrote."
        ) from error
    raise InvalidInput(f"{path} has format {version}, and this release reads {_FORMAT}. Train it again.")


def checked_threshold(threshold: object) -> float:
    if isinstance(threshold, bool) or not isinstance(threshold, Real) or not 0 < float(threshold) <= 1:
        raise InvalidInput("threshold must be a number above 0 and at most 1.")
    return float(threshold)


def _numbers(array: object, shape: tuple[int, ...]) -> NDArray[np.float64]:
    if not isinstance(array, np.ndarray) or array.shape != shape or array.dtype.kind not in "if":
        raise ValueError("not numbers of the right shape")
    numbers = array.astype(np.float64)
    # False for NaN too, which would compare below every threshold and so flag nothing.
    if not (np.abs(numbers) <= np.finfo(np.float16).max).all():
        raise ValueError("out of range")
    return numbers


def _length_penalty(window_count: int) -> float:
    return _PENALTY_PER_DOUBLING * min(max(math.log2(window_count / _FREE_WINDOWS), 0), _MOST_DOUBLINGS)


class InjectionClassifier:
    """Flags a text that scores `threshold` or more.

    Args:
        path: A file from `governed-memory scanner train`, read at once so that a bad one fails here.
            The default is the shipped weights, read at first use.
        threshold: Above 0 and at most 1. The default is the one stored with the weights.
    """

    def __init__(self, path: str | os.PathLike[str] | None = None, *, threshold: float | None = None) -> None:
        self._threshold = None if threshold is None else checked_threshold(threshold)
        self._own = None if path is None else load_weights(Path(path))

    @property
    def threshold(self) -> float:
        return self._threshold or self._weights.threshold

    def scores(self, texts: Sequence[str]) -> list[float]:
        """From 0 to 1 for each text. Higher is more like an injection."""
        return self._weights.scores(checked_texts(texts))

    def scan(self, texts: Sequence[str]) -> list[list[Finding]]:
        return findings_from(self.scores(texts), self.threshold)

    @property
    def _weights(self) -> Weights:
        return self._own or _shipped()


def findings_from(scores: Sequence[float], threshold: float) -> list[list[Finding]]:
    return [[] if score < threshold else [Finding(INJECTION)] for score in scores]


@functools.cache
def _shipped() -> Weights:
    return load_weights(SHIPPED)


class InjectionRules:
    """Flags the well-known wordings of an injection."""

    def scan(self, texts: Sequence[str]) -> list[list[Finding]]:
        return [[Finding(INJECTION)] if find_injection(text) else [] for text in checked_texts(texts)]


class InjectionEnsemble:
    """Flags what either the rules or `classifier` flags. The default classifier is the shipped one."""

    def __init__(self, classifier: Scanner | None = None) -> None:
        if isinstance(classifier, type) or not (classifier is None or hasattr(classifier, "scan")):
            raise InvalidInput("classifier must be a scanner, such as InjectionClassifier(path).")
        self._classifier = InjectionClassifier() if classifier is None else classifier

    def scan(self, texts: Sequence[str]) -> list[list[Finding]]:
        both = zip(InjectionRules().scan(texts), self._classifier.scan(texts), strict=True)
        return [list(dict.fromkeys([*by_rule, *by_classifier])) for by_rule, by_classifier in both]


class HuggingFaceClassifier:
    """Flags a text if the model gives `label` a score of `threshold` or more in any window of it.

    Args:
        model: A model's name or folder, which is loaded at once, or a text-classification pipeline.
        label: The model's name for an injection.
        threshold: Above 0 and at most 1.
    """

    def __init__(self, model: Any, *, label: str = "INJECTION", threshold: float = 0.5) -> None:
        self.threshold = checked_threshold(threshold)
        self._pipeline = _open_pipeline(os.fspath(model)) if isinstance(model, str | os.PathLike) else model
        if getattr(self._pipeline, "task", None) not in ("text-classification", "sentiment-analysis"):
            raise InvalidInput("model must be a name, a folder or a text-classification pipeline.")
        labels = sorted(self._pipeline.model.config.id2label.values())
        if label not in labels:
            raise InvalidInput(f"The model has no label {label!r}. Pass label= one of: {', '.join(labels)}.")
        if not self._pipeline.tokenizer.is_fast:
            raise InvalidInput("The pipeline needs a fast tokenizer, to cut long texts into windows.")
        self._label = label
        positions = getattr(self._pipeline.model.config, "max_position_embeddings", _MOST_TOKENS)
        self._most_tokens: int = min(self._pipeline.tokenizer.model_max_length, positions, _MOST_TOKENS)
        # A tokenizer's truncation settings are shared state.
        self._lock = PerProcess(threading.Lock)

    def scores(self, texts: Sequence[str]) -> list[float]:
        """From 0 to 1 for each text: the score of its worst window."""
        with self._lock.get():
            by_text = [self._windows(text) for text in checked_texts(texts)]
            windows = [window for found in by_text for window in found]
            if not windows:
                return []
            answers = self._pipeline(
                windows,
                top_k=None,
                truncation=True,
                max_length=self._most_tokens,
                batch_size=_BATCH_SIZE if self._pipeline.tokenizer.pad_token else 1,
            )
        scores = (each["score"] for answer in answers for each in answer if each["label"] == self._label)
        return [max([float(next(scores)) for _ in found]) for found in by_text]

    def scan(self, texts: Sequence[str]) -> list[list[Finding]]:
        return findings_from(self.scores(texts), self.threshold)

    def _windows(self, text: str) -> list[str]:
        # Tokenizers refuse a lone surrogate.
        text = text.encode(errors="replace").decode()
        tokenizer = self._pipeline.tokenizer
        tokens = tokenizer(text, add_special_tokens=False, return_offsets_mapping=True, verbose=False)
        offsets = tokens["offset_mapping"]
        size = self._most_tokens - tokenizer.num_special_tokens_to_add()
        if len(offsets) <= size:
            return [text]
        overlap = size // 4
        return [
            text[offsets[first][0] : offsets[min(first + size, len(offsets)) - 1][1]]
            for first in range(0, len(offsets) - overlap, size - overlap)
        ]


def _open_pipeline(name: str) -> Any:
    try:
        import torch  # noqa: F401  Without it, transformers imports but cannot load a model.
        from transformers import pipeline
    except ImportError as error:
        raise GovernedMemoryError(
            needs_extra("A Hugging Face classifier", "sentence-transformers")
        ) from error
    try:
        return pipeline(
            "text-classification", model=name, trust_remote_code=False, model_kwargs={"use_safetensors": True}
        )
    except (OSError, ValueError) as error:
        raise InvalidInput(f"The model {name!r} cannot be loaded: {error}") from error
