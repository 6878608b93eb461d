"""The people and things that a record names, found by their spelling alone."""

import re
import unicodedata
from collections.abc import Iterable, Iterator

from governed_memory.index.terms import IRREGULAR_VERBS, MONTHS, STOP_WORDS

_WORD = r"[^\W\d_a-z][^\W_]{0,40}(?:[-&'\u2019](?![a-z]\b)[^\W_]{1,40}){0,3}"
_CANDIDATE = re.compile(
    r"(?<![\w@.+-])(?:"
    # An address, a handle, or a code with a letter and a digit, such as INC-2041.
    r"(?P<code>[\w.+-]{0,64}@\w[\w.-]{0,200}\w|[A-Za-z]{1,12}[-_]?\d[\w-]{0,40}\w)"
    rf"|{_WORD}(?: (?:(?:of|de|da|van|von|&) )?{_WORD}){{0,5}}"
    r")(?!\w)"
)
_MAY_NAME = re.compile(r"[^a-z ,.]")
_POSSESSIVE = re.compile(r"['\u2019](?:s|re|ve|ll)\b")
_NEXT_WORD = re.compile(r"['\u2019]s\b|:| [a-z]+")
_INFLECTED = ("s", "ed", "ing", "ly")
_AUXILIARIES = frozenset({"and", "are", "were", "had", "did", "will", "can"})
_NO_NAMES = (
    "monday tuesday wednesday thursday friday saturday sunday today tomorrow yesterday",
    "mr mrs ms dr prof sir",
    "hi hey hello thanks thank please yes yeah no not ok okay oh wow well sure sorry",
    "all both every many most much other another one two now last next since until once still let",
)
_NOT_NAMES = STOP_WORDS | {*MONTHS, *" ".join(_NO_NAMES).split()}
_LINKS = frozenset({"of", "de", "da", "van", "von", "&"})
_COMPANY_FORMS = frozenset({"inc", "corp", "corporation", "ltd", "llc", "plc", "gmbh", "ag", "co"})


def key_of(name: str) -> str:
    """Equal for spellings of one name, such as "ACME Corp." and "Acme". It is never a search term."""
    words = unicodedata.normalize("NFKC", name).casefold().split()
    if len(words) > 1 and words[-1].rstrip(".") in _COMPANY_FORMS:
        words.pop()
    return "=" + " ".join(words).rstrip(",")


def declared(entities: Iterable[str], relations: Iterable[tuple[str, str, str]]) -> list[str]:
    """The names that a writer gave."""
    return [*entities, *(end for subject, _, object in relations for end in (subject, object))]


def names_in(text: str) -> Iterator[str]:
    """Runs of capitalised words, addresses and codes."""
    if not _MAY_NAME.search(text):
        return
    for found in _CANDIDATE.finditer(text):
        if found["code"]:
            yield found["code"]
            continue
        words = _POSSESSIVE.sub(" ,", found[0]).split()
        if _opens_sentence(text, found.start()) and _is_verb(words, text, found.end()):
            del words[0]
        run: list[str] = []
        for word in (*words, ","):
            if _is_name(word) or (run and word in _LINKS):
                run.append(word)
            elif run:
                yield " ".join(run[:-1] if run[-1] in _LINKS else run)
                run = []


def _is_name(word: str) -> bool:
    is_acronym = len(word) > 1 and word.isupper() and word != "OK"
    return word[0].isupper() and (is_acronym or (len(word) > 1 and word.lower() not in _NOT_NAMES))


def _opens_sentence(text: str, start: int) -> bool:
    before = text[max(start - 4, 0) : start].rstrip(" \"'(*-")
    return not before or before[-1] in ".!?:\n"


def _is_verb(words: list[str], text: str, end: int) -> bool:
    """Whether a sentence's first word is no name, as in "Works at Acme" but not in "James works"."""
    first = words[0].lower()
    if words[0].isupper() or not (first.endswith(_INFLECTED) or first in IRREGULAR_VERBS):
        return False
    if not (after := _NEXT_WORD.match(text, end)):
        return True
    word = after[0].strip()
    is_subject = word == ":" or word.endswith(("s", "ed")) or word in _AUXILIARIES or word in IRREGULAR_VERBS
    return not is_subject or word in ("as", "his", "this")
