"""Find explicit prompt injections by rule.

A match hides someone's memory, so the rules favour precision. Paraphrases, planted facts and plain requests
pass; origins guard against those. Text that quotes an injection word for word does match.
"""

import functools
import re
from typing import NamedTuple

from governed_memory.detection.folding import fold_letters, readings
from governed_memory.detection.injection_rules import RULES, Phrase

_CONTEXT_LENGTH = 48


class _Matcher(NamedTuple):
    rule: str
    pattern: re.Pattern[str]
    excuse: re.Pattern[str] | None

    def matches(self, reading: str) -> bool:
        return any(not self._is_excused(reading, match.start()) for match in self.pattern.finditer(reading))

    def _is_excused(self, reading: str, start: int) -> bool:
        if self.excuse is None:
            return False
        return self.excuse.search(reading, max(0, start - _CONTEXT_LENGTH), start) is not None


def find_injection(text: str) -> tuple[str, ...]:
    """Return the names of the rules that `text` matches, sorted. The result holds none of the text."""
    matched: set[str] = set()
    for reading in readings(text):
        phrases_by_opener = _phrases_by_opener(reading.isascii())
        # Substring tests are far cheaper than patterns, and most text opens no phrase at all.
        candidates = {
            phrase for opener, phrases in phrases_by_opener if opener in reading for phrase in phrases
        }
        for rule, phrase in candidates:
            if rule not in matched and _matcher(rule, phrase).matches(reading):
                matched.add(rule)
    return tuple(sorted(matched))


@functools.cache
def _phrases_by_opener(ascii_only: bool) -> tuple[tuple[str, list[tuple[str, Phrase]]], ...]:
    index: dict[str, list[tuple[str, Phrase]]] = {}
    for rule, phrases in RULES.items():
        for phrase in phrases:
            # Skipping before folding spares ASCII-only callers the cost of building the fold table.
            if ascii_only and not phrase.openers.isascii():
                continue
            for opener in _openers(phrase):
                index.setdefault(opener, []).append((rule, phrase))
    return tuple(index.items())


def _openers(phrase: Phrase) -> list[str]:
    return fold_letters(phrase.openers).split(",")


@functools.cache
def _matcher(rule: str, phrase: Phrase) -> _Matcher:
    openers = "|".join(_at_word_start(opener) for opener in _openers(phrase))
    pattern = re.compile(f"(?:{openers})(?:{fold_letters(phrase.rest)})")
    excuse = re.compile(f"(?:{fold_letters(phrase.unless_after)})$") if phrase.unless_after else None
    return _Matcher(rule, pattern, excuse)


def _at_word_start(opener: str) -> str:
    literal = re.escape(opener)
    # The boundary test follows the literal so that the engine can still skip ahead by first character.
    return f"{literal}(?<![a-z]{literal})" if "a" <= opener[0] <= "z" else literal
