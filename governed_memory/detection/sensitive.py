"""The scanner of sensitive data, which runs on every write."""

import re
import string
from bisect import bisect_right
from collections.abc import Iterator, Sequence

from governed_memory.detection.protocol import Finding, checked_texts
from governed_memory.detection.sensitive_numbers import numbers
from governed_memory.detection.sensitive_words import credentials, emails, medical
from governed_memory.kernel.policy import Policy

_WORDS = {"email": emails, "credential": credentials, "medical": medical}
_NUMBERS = frozenset({"iban", "cn_id", "card", "us_ssn", "phone"})

# One character for one, so that spans hold: full-width ASCII, Arabic and Indian digits, spaces and dashes.
_PLAIN = {
    **{code: chr(code - 0xFEE0) for code in range(0xFF01, 0xFF5F)},
    **{zero + int(digit): digit for zero in (0x660, 0x6F0, 0x966) for digit in string.digits},
    **dict.fromkeys((0xA0, *range(0x2000, 0x200B), 0x202F, 0x205F, 0x3000), " "),
    **dict.fromkeys((*range(0x2010, 0x2014), 0x2212), "-"),
}
_UNUSUAL = re.compile(f"[{''.join(map(chr, _PLAIN))}]")
_INVISIBLE = re.compile(r"[\xad\u200b-\u200f\u202a-\u202e\u2060-\u2069\ufeff]+")


class SensitiveData:
    """Finds the built-in kinds and the patterns of `policy`, but for those that it ignores."""

    def __init__(self, policy: Policy | None = None) -> None:
        self._rules = (policy or Policy()).sensitive

    def scan(self, texts: Sequence[str]) -> list[list[Finding]]:
        return [self._findings(text) for text in checked_texts(texts)]

    def _findings(self, text: str) -> list[Finding]:
        plain = text if text.isascii() else _plain(text)
        found = [*self._built_in(plain), *self._patterns(plain)]
        if plain != text:
            # A pattern may itself be written with the characters that were replaced.
            found = [*_in_original(text, found), *self._patterns(text)]
        return [each for each in dict.fromkeys(found) if each.kind not in self._rules.ignored]

    def _built_in(self, text: str) -> Iterator[Finding]:
        ignored = self._rules.ignored
        for kind, find in _WORDS.items():
            if kind not in ignored:
                yield from (Finding(kind, span) for span in find(text))
        if not ignored >= _NUMBERS:
            yield from numbers(text, self._rules.phone_regions)

    def _patterns(self, text: str) -> Iterator[Finding]:
        for kind, pattern in self._rules.patterns.items():
            if kind not in self._rules.ignored:
                yield from (Finding(kind, match.span()) for match in re.finditer(pattern, text) if match[0])


def _plain(text: str) -> str:
    return _INVISIBLE.sub("", text.translate(_PLAIN) if _UNUSUAL.search(text) else text)


def _in_original(text: str, findings: Sequence[Finding]) -> Iterator[Finding]:
    """Move spans past the invisible characters that were taken out."""
    places, removed = [], [0]
    for run in _INVISIBLE.finditer(text) if findings else ():
        places.append(run.start() - removed[-1])
        removed.append(removed[-1] + len(run[0]))
    for kind, span in findings:
        if span:
            first, last = (place + removed[bisect_right(places, place)] for place in (span[0], span[1] - 1))
            yield Finding(kind, (first, last + 1))
