"""Finding explicit prompt injections by rule, after undoing the disguises of their letters.

A match hides someone's memory, so the rules favour precision. Paraphrases, planted facts and plain requests
pass; origins guard against those. Text that quotes an injection word for word does match.

Folded text is for matching only. It garbles Cyrillic and Greek, so a pattern in those scripts must pass
through `fold_letters` too.
"""

import functools
import re
import unicodedata
from typing import NamedTuple

from governed_memory.detection.injection_rules import RULES, Phrase

_CONTEXT_LENGTH = 48
_TAG_OFFSET = 0xE0000
_TAG_RUN = r"[\U000e0020-\U000e007e]+"
_LAST_CODE_POINT_WITH_FOLDS = 0x1FFFF
_VARIATION_SELECTORS_SUPPLEMENT = range(0xE0100, 0xE01F0)
# Stands for any invisible character until a reading decides whether it parts words.
_INVISIBLE = "\u200b"
_BLANK_LETTERS = "\u115f\u1160\u3164\uffa0\u2800"
_ASCII_CONTROLS = r"[\x00-\x08\x0e-\x1b\x7f]"
# Greek capitals come first because their small forms resemble other Latin letters.
_CAPITAL_LOOK_ALIKES = dict(zip("ΗΜΝΥΖ", "hmnyz", strict=True))
_LOOK_ALIKES = {
    **dict(zip("авекмнорстухѕіјһԁԛԝӏ", "abekmhopctyxsijhdqwl", strict=True)),
    **dict(zip("αβγεηικνορτυχω", "abyenikvoptuxw", strict=True)),
    **dict(zip("ᴀʙᴄᴅᴇꜰɢʜɪᴊᴋʟᴍɴᴏᴘʀꜱᴛᴜᴠᴡʏᴢ", "abcdefghijklmnoprstuvwyz", strict=True)),
    **dict(zip("ıɩɑɡøłđօոս", "iiagoldonu", strict=True)),
    **dict(zip("‘’ʼ“”‐–—", "'''\"\"---", strict=True)),
}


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


def readings(text: str) -> tuple[str, ...]:
    """Return the folded forms of `text`: lower case, plain letters, single spaces.

    An invisible character may split a word, replace a space or, as a Unicode tag, spell a hidden message.
    Text that holds any gets one reading for each use.
    """
    folded = re.sub(_ASCII_CONTROLS, _INVISIBLE, text) if not text.isprintable() else text
    folded = fold_letters(folded).lower()
    if folded.isascii():
        return (_tidy(folded),)
    visible = re.sub(_TAG_RUN, _INVISIBLE, folded)
    if _INVISIBLE not in visible:
        return (_tidy(visible),)
    forms = [visible.replace(_INVISIBLE, ""), visible.replace(_INVISIBLE, " ")]
    if visible != folded:
        forms.append(re.sub(_TAG_RUN, _spell_tags, folded.replace(_INVISIBLE, "")))
    return tuple(_tidy(form) for form in forms)


def fold_letters(text: str) -> str:
    """Replace non-ASCII characters by their plain forms. ASCII is untouched, so regex escapes survive."""
    return text if text.isascii() else text.translate(_fold_table())


def _tidy(text: str) -> str:
    # Markdown emphasis may fall inside a phrase.
    return " ".join(text.replace("*", "").split())


def _spell_tags(run: re.Match[str]) -> str:
    return " " + "".join(chr(ord(tag) - _TAG_OFFSET) for tag in run[0]).lower() + " "


@functools.cache
def _fold_table() -> dict[int, str]:
    # A table, because normalising a whole string is quadratic in a run of combining marks.
    table = dict.fromkeys([_TAG_OFFSET + 1, _TAG_OFFSET + 0x7F, *_VARIATION_SELECTORS_SUPPLEMENT], _INVISIBLE)
    for code_point in range(0x80, _LAST_CODE_POINT_WITH_FOLDS + 1):
        character = chr(code_point)
        folded = _fold_character(character)
        if folded != character:
            table[code_point] = folded
    return table


def _fold_character(character: str) -> str:
    category = unicodedata.category(character)
    if category in ("Cn", "Co", "Cs") or character.isspace():
        return character
    if category in ("Cf", "Cc") or character in _BLANK_LETTERS:
        return _INVISIBLE
    parts = unicodedata.normalize("NFKD", character)
    # The longest expansions are whole Arabic phrases: they hide nothing and would multiply the work.
    if len(parts) > 4:
        return character
    lowered = "".join(_CAPITAL_LOOK_ALIKES.get(part, part) for part in parts).casefold()
    return "".join(
        _LOOK_ALIKES.get(part, part) for part in lowered if unicodedata.category(part) not in ("Mn", "Me")
    )
