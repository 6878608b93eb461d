"""The trained injection classifier."""

import functools
import os
from collections.abc import Sequence
from pathlib import Path

from governed_memory.detection.protocol import INJECTION, Finding, checked_texts
from governed_memory.detection.weights import SHIPPED, Weights, checked_threshold, load_weights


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
