"""Undo the disguises that hide a phrase from a pattern but not from a language model.

Folded text is for matching only. It garbles Cyrillic and Greek, so a pattern in those scripts must pass
through `fold_letters` too.
"""

import functools
import re
import unicodedata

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
