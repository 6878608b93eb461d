"""What the classifier sees of a text. A change here needs a new `FORMAT` in classifier.py."""

import re
from collections.abc import Iterable, Iterator
from itertools import islice, pairwise
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from governed_memory.detection.concepts import CONCEPT_FEATURES, concept_features
from governed_memory.detection.folding import readings

_HASH_BITS = 18
# The concepts' columns come first, and then those of the hashed n-grams.
COLUMNS = CONCEPT_FEATURES + (1 << _HASH_BITS)
_COLUMN_BITS = COLUMNS.bit_length()
# Keeps the arrays small, and a row and its column within one int32.
_WINDOWS_AT_ONCE = 256

# A sentence or a quoted value, else as many whole words as fit, else as many characters.
_PIECE = re.compile(r".{12,120}?(?:[.!?][\"')]?,? |[\"'][,:] |。)|.{1,120}(?: |$)|.{1,120}")
# In UTF-8 bytes, so that the same lengths suit a Latin word and a pair of Chinese characters.
_LENGTHS = (3, 4, 6, 8)
_LONGEST = 8
_MASKS = np.array([[(1 << 8 * length) - 1] for length in _LENGTHS], np.uint64)
_REACH = np.array([[length] for length in _LENGTHS], np.int32)
_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)
# Counted as if present in every window, so that one suspect word alone is weak evidence.
_PHANTOM_FEATURES = 60


class Features(NamedTuple):
    """A sparse matrix, with a row for each window. Every entry of a row has that row's scale."""

    rows: NDArray[np.int32]
    columns: NDArray[np.int32]
    scales: NDArray[np.floating]


def windows(text: str) -> list[str]:
    """Each sentence of the folded text, and each two in a row. There is always at least one."""
    found = []
    for reading in readings(text):
        pieces = _PIECE.findall(reading) or [""]
        found += pieces
        found += map("".join, pairwise(pieces))
    return found


def features(of_windows: Iterable[str]) -> Iterator[Features]:
    """The windows' distinct features, a batch of rows at a time. Saying a word twice adds nothing."""
    remaining = iter(of_windows)
    while batch := list(islice(remaining, _WINDOWS_AT_ONCE)):
        keys = np.concatenate([_ngram_keys(batch), _concept_keys(batch)])
        keys.sort()
        keys = np.concatenate([keys[:1], keys[1:][keys[1:] != keys[:-1]]])
        rows = keys >> _COLUMN_BITS
        scales = (np.bincount(rows, minlength=len(batch)) + _PHANTOM_FEATURES) ** -0.5
        yield Features(rows, keys & (1 << _COLUMN_BITS) - 1, scales)


def _ngram_keys(batch: list[str]) -> NDArray[np.int32]:
    encoded = [f" {window.strip()} ".encode(errors="surrogatepass") for window in batch]
    sizes = np.array([len(window) for window in encoded])
    data = b"".join(encoded)
    # The eight bytes that start at each position, as one number.
    ahead = np.ndarray(len(data), "<u8", data + bytes(_LONGEST), strides=(1,)).copy()
    hashes = ((ahead & _MASKS) * _MULTIPLIER >> np.uint64(64 - _HASH_BITS)).astype(np.int32)
    first_keys = np.arange(CONCEPT_FEATURES, len(batch) << _COLUMN_BITS, 1 << _COLUMN_BITS, dtype=np.int32)
    room = sizes.cumsum().repeat(sizes) - np.arange(len(data))
    keys: NDArray[np.int32] = (hashes + first_keys.repeat(sizes))[room >= _REACH]
    return keys


def _concept_keys(batch: list[str]) -> NDArray[np.int32]:
    keys = [row << _COLUMN_BITS | key for row, window in enumerate(batch) for key in concept_features(window)]
    return np.array(keys, np.int32)
