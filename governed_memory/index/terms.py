"""Splits text into the terms that BM25 counts. Nothing here remembers a word that it was given."""

import re
import threading
import unicodedata
from datetime import datetime
from functools import cache
from itertools import pairwise
from typing import Any, NamedTuple

import Stemmer

# "may" is left out because it is a month, and "no" and "not" because they change what a memory says.
_STOP_WORD_GROUPS = (
    "a an the this that these those some any each such",
    "i me my myself we us our you your yourself he him his himself she her herself",
    "it its itself they them their themselves",
    "am is are was were be been being do does did doing have has had having",
    "can could might shall should will would",
    "what when where which who whom whose why how",
    "about after as at before by during for from in into of on onto over to with",
    "and or but if so than then because while there here also just too very",
)
STOP_WORDS = frozenset(" ".join(_STOP_WORD_GROUPS).split())
# A question has a verb's plain form, and its answer the past, which a stemmer cannot join for these.
_VERB_FORMS = (
    "become became; begin began begun; break broke broken; bring brought; build built; buy bought; "
    "catch caught; choose chose chosen; come came; draw drew drawn; drink drank drunk; "
    "drive drove driven; eat ate eaten; fall fell fallen; feed fed; feel felt; fight fought; find found; "
    "fly flew flown; forget forgot forgotten; get got gotten; give gave given; go went gone; "
    "grow grew grown; hear heard; hide hid hidden; hold held; keep kept; know knew known; lead led; "
    "lend lent; lose lost; make made; meet met; pay paid; ride rode ridden; run ran; say said; "
    "see saw seen; sell sold; send sent; sing sang sung; sit sat; sleep slept; speak spoke spoken; "
    "spend spent; steal stole stolen; swim swam swum; take took taken; teach taught; tell told; "
    "think thought; throw threw thrown; wear wore worn; win won; write wrote written "
)
IRREGULAR_VERBS = {past: verb for verb, *forms in map(str.split, _VERB_FORMS.split(";")) for past in forms}

# Not strftime's, which follow the locale.
MONTHS = (
    *("january", "february", "march", "april", "may", "june"),
    *("july", "august", "september", "october", "november", "december"),
)
_ORDINAL_ENDINGS = {1: "st", 2: "nd", 3: "rd", 21: "st", 22: "nd", 23: "rd", 31: "st"}
_PLAIN_DAYS = {
    spelling: str(day)
    for day in range(1, 32)
    for spelling in (f"{day:02}", f"{day}{_ORDINAL_ENDINGS.get(day, 'th')}")
}
_PLAIN_FORMS = _PLAIN_DAYS | IRREGULAR_VERBS | {"children": "child", "people": "person"}
_ISO_DATE = re.compile(r"(?<!\d)(\d{4})-(0[1-9]|1[0-2])-([0-3]\d)(?!\d)")
_NEGATED_VERB = re.compile(r"\b[a-z]{2,6}n't\b")
_CLITIC = re.compile(r"(?<=\w)'(?:s|d|m|ll|re|ve)\b")
_ASCII_WORD = re.compile(r"[a-z0-9]+")
# Soft hyphens, joiners and variation selectors change how a word looks, not which word it is.
_INVISIBLE = re.compile("[\u00ad\u200c\u200d\u2060\ufe00-\ufe0f\U000e0100-\U000e01ef]")

# Without the skin tones.
_EMOJI = re.compile("[\u2600-\u27bf\U0001f300-\U0001f3fa\U0001f400-\U0001faff]")
_HAN = "\u3005-\u3007\u3400-\u4dbf\u4e00-\u9fff\uf900-\ufaff\U00020000-\U0003ffff"
_KANA = "\u3040-\u30ff\u31f0-\u31ff"
_HANGUL = "\u1100-\u11ff\uac00-\ud7ff"
_THAI_LAO_MYANMAR_KHMER = "\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff"
_UNSPACED = _HAN + _KANA + _HANGUL + _THAI_LAO_MYANMAR_KHMER

_per_thread = threading.local()


class _Patterns(NamedTuple):
    word_or_run: re.Pattern[str]
    character: re.Pattern[str]
    ideograph: re.Pattern[str]


def terms(text: str) -> list[str]:
    """Return the stemmed words of `text` that are not stop words, with repeats.

    Scripts written without spaces give overlapping pairs of characters. Each Chinese character also counts
    alone, since many are whole words, and so does each emoji.
    """
    if text.isascii():
        return _stems(_ASCII_WORD.findall(_spelled_plainly(text.lower())))
    folded = unicodedata.normalize("NFKC", _INVISIBLE.sub("", text)).casefold().replace("\u2019", "'")
    patterns = _patterns()
    matches = patterns.word_or_run.findall(_spelled_plainly(folded))
    found = _stems([word for word, _ in matches if word])
    for _, run in matches:
        if run:
            found += _run_terms(run, patterns)
    return found + _EMOJI.findall(folded)


def date_terms(at: datetime) -> list[str]:
    """Return the terms of "8 May 2023", which are also those of "May 8th, 2023" and "2023-05-08"."""
    return terms(f"{at.day} {MONTHS[at.month - 1]} {at.year}")


def _spelled_plainly(text: str) -> str:
    if "'" in text:
        text = _CLITIC.sub("", _NEGATED_VERB.sub("not", text) if "n't" in text else text)
    if "-" in text:
        text = _ISO_DATE.sub(lambda date: f" {date[3]} {MONTHS[int(date[2]) - 1]} {date[1]} ", text)
    return text


def _stems(words: list[str]) -> list[str]:
    kept = [_PLAIN_FORMS.get(word, word) for word in words if word not in STOP_WORDS]
    stems: list[str] = _stemmer().stemWords(kept)
    return stems


def _stemmer() -> Any:
    # A stemmer is not thread-safe, and its cache would keep words after their record was erased.
    if not hasattr(_per_thread, "stemmer"):
        _per_thread.stemmer = Stemmer.Stemmer("english", maxCacheSize=0)
    return _per_thread.stemmer


def _run_terms(run: str, patterns: _Patterns) -> list[str]:
    characters = patterns.character.findall(run)
    if len(characters) == 1:
        return characters
    return [first + second for first, second in pairwise(characters)] + patterns.ideograph.findall(run)


@cache
def _patterns() -> _Patterns:
    # `\w` leaves out combining marks, and `re` has no class for them. Planes 0 and 1 hold all that matter.
    marks = "".join(char for char in map(chr, range(0x20000)) if unicodedata.category(char)[0] == "M")
    # Checking first for a non-ASCII character spares most words a scan of the long class.
    mark = rf"(?:(?![\0-\x7f])[{marks}])"
    spaced_letter = rf"[^\W_{_UNSPACED}]"
    unspaced_character = rf"(?=\w)[{_UNSPACED}]{mark}*"
    return _Patterns(
        word_or_run=re.compile(rf"((?>(?:{spaced_letter}++{mark}*)+))|((?>(?:{unspaced_character})+))"),
        character=re.compile(unspaced_character),
        ideograph=re.compile(f"[{_HAN}]"),
    )
