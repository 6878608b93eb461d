"""The classifier's linear model, and its file: an npz of plain numbers, never a pickle."""

import math
import zipfile
import zlib
from collections.abc import Iterator, Sequence
from numbers import Real
from pathlib import Path
from typing import BinaryIO, NamedTuple

import numpy as np
from numpy.typing import NDArray

from governed_memory.detection.features import COLUMNS, features, windows
from governed_memory.errors import InvalidInput

FORMAT = 1
SHIPPED = Path(__file__).with_name("injection_weights.npz")

_MOST_UNPACKED_BYTES = 4 * COLUMNS
# Every window is a chance of a false alarm, so a long text needs stronger evidence. The cap keeps padding
# from hiding a plain injection.
_FREE_WINDOWS, _MOST_DOUBLINGS, _DOUBT_PER_DOUBLING = 8, 5, 0.1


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
            logit = max(logits[start : start + count]) + self.bias - _doubt(count)
            scores.append((1 + math.tanh(logit / 2)) / 2)
            start += count
        return scores

    def save(self, file: BinaryIO) -> None:
        np.savez_compressed(
            file,
            format=FORMAT,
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
            if version == FORMAT:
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
    raise InvalidInput(f"{path} has format {version}, and this release reads {FORMAT}. Train it again.")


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


def _doubt(window_count: int) -> float:
    return _DOUBT_PER_DOUBLING * min(max(math.log2(window_count / _FREE_WINDOWS), 0), _MOST_DOUBLINGS)
