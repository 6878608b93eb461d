"""Any Hugging Face text classifier as an injection scanner."""

import os
import threading
from collections.abc import Sequence
from typing import Any

from governed_memory.detection.classifier import findings_from
from governed_memory.detection.protocol import Finding, checked_texts
from governed_memory.detection.weights import checked_threshold
from governed_memory.errors import GovernedMemoryError, InvalidInput
from governed_memory.extras import needs_extra
from governed_memory.ledger.forks import PerProcess

_MOST_TOKENS = 512
_BATCH_SIZE = 8


class HuggingFaceClassifier:
    """Flags a text if the model gives `label` a score of `threshold` or more in any window of it.

    Args:
        model: A model's name or folder, which is loaded at once, or a text-classification pipeline.
        label: The model's name for an injection.
        threshold: Above 0 and at most 1.
    """

    def __init__(self, model: Any, *, label: str = "INJECTION", threshold: float = 0.5) -> None:
        self.threshold = checked_threshold(threshold)
        self._pipeline = _open(os.fspath(model)) if isinstance(model, str | os.PathLike) else model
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


def _open(name: str) -> Any:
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
