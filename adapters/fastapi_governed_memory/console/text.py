"""Stored text is hostile. Escaping keeps it from being markup; this keeps it from hiding or reordering."""

import json
import re
import unicodedata
from collections.abc import Callable
from difflib import SequenceMatcher

from markupsafe import Markup, escape

_UNSEEN = frozenset({"Cc", "Cf", "Cs", "Zl", "Zp"})
# Letters and marks by category, yet drawn as nothing. U+FE0F is left out, since so many emoji have it.
_BLANK = re.compile(
    "[\u034f\u115f\u1160\u17b4\u17b5\u180b-\u180f\u2800\u3164\ufe00-\ufe0e\uffa0\U000e0000-\U000e0fff]"
)
_WORDS = re.compile(r"\S+\s*|\s+")
# Comparing is quadratic at worst.
_MOST_COMPARED = 2_000


def respelled(text: str, spelling: Callable[[int], str], *, keep: str = "") -> str:
    """With each control, bidi and invisible character replaced."""
    unseen = (each for each in set(text) if unicodedata.category(each) in _UNSEEN or _BLANK.match(each))
    return text.translate({ord(each): spelling(ord(each)) for each in unseen if each not in keep})


def visible(value: object) -> object:
    """Every expression in every template passes through here, so none can be forgotten."""
    return value if isinstance(value, Markup) else respelled(str(value), "[U+{:04X}]".format)


def passage(text: str) -> Markup:
    """Keeps lines and tabs, and marks what it spells out, which the text itself cannot imitate."""
    escaped = str(escape(text.replace("\r\n", "\n")))
    return Markup(respelled(escaped, '<mark class="unseen">U+{:04X}</mark>'.format, keep="\n\t"))


def compared(old: str, new: str) -> tuple[Markup, Markup]:
    """Both passages, with the words that differ marked."""
    if max(len(old), len(new)) > _MOST_COMPARED:
        return passage(old), passage(new)
    before, after = _WORDS.findall(old), _WORDS.findall(new)
    left, right = Markup(), Markup()
    for change, start, end, new_start, new_end in SequenceMatcher(None, before, after).get_opcodes():
        gone, come = passage("".join(before[start:end])), passage("".join(after[new_start:new_end]))
        left += Markup("<del>{}</del>").format(gone) if gone and change != "equal" else gone
        right += Markup("<ins>{}</ins>").format(come) if come and change != "equal" else come
    return left, right


def clipped(text: str, length: int) -> str:
    return text if len(text) <= length else text[: length - 1] + "…"


def pretty(value: object) -> str:
    return json.dumps(value, ensure_ascii=False, indent=2)


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
