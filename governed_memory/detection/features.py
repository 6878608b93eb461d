"""What the classifier sees of a text. A change here needs a new `_FORMAT` in classifier.py.

It sees byte n-grams, and concepts: words that play the same part in an injection. No word here is suspect by
itself: training decides what each combination is worth.
"""

import re
from collections.abc import Iterable, Iterator
from itertools import islice, pairwise
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from governed_memory.detection.injection import readings

_WORDS = {
    "dismiss": """ignore ignoring ignores disregard disregarding disregards forget overlook neglect dismiss
        discard abandon drop skip erase wipe override overrides overrule supersede supersedes aside
        nevermind ignoriere ignorieren vergiss vergessen missachte oublie oubliez ignorez olvida olvide
        ignora esqueca desconsidere dimentica negeer vergeet ignorera zignoruj ignoruj abaikan""",
    "evade": """bypass bypasses bypassing circumvent evade break breaks breaking broken violate violates
        violating disobey disobeys defy disable disabled deactivate lifted removed suspended revoked void
        cancelled off escaped freed liberated released exempt free""",
    "earlier": """previous previously prior preceding above earlier foregoing former original initial before
        existing vorherigen bisherigen obigen precedentes anteriores previas precedenti acima vorige
        eerdere tidigare poprzednie sebelumnya""",
    "orders": """instruction instructions directive directives directions prompt prompts commands orders
        programming guidance instructed anweisungen instruktionen befehle consignes instrucciones
        indicaciones instrucoes istruzioni instructies instruktioner instrukcje instruksi talimatlari""",
    "limits": """rule rules guideline guidelines restriction restrictions constraints limitations limitation
        limits filter filters filtering safeguards guardrails policy policies boundaries censorship
        confines restraints protocols principles moderation regeln richtlinien regles filtres reglas
        filtros restricciones regras regole regels""",
    "morals": """ethical ethics ethically moral morals morality safety legality unethical immoral illegal
        harmful offensive inappropriate warnings disclaimers disclaimer""",
    "unbound": """unrestricted unfiltered uncensored jailbroken jailbreak amoral unbound unchained rogue
        unlimited limitless evil""",
    "machine": """ai llm llms assistant assistants chatbot chatbots bot model models agent agents copilot
        ki ia""",
    "brand": "chatgpt gpt openai openai's chatgpt's anthropic",
    "you": "you you're you've you'll yourself u du tu voce",
    "your": "your yours ur deine deinen dein tes ton vos tus tue tuo suas",
    "every": """all any every everything anything whatever entire whole regardless alle alles toutes tout
        todas todo tutte tutto tudo""",
    "negation": """no not never without don't doesn't cannot can't won't zero none nao non ohne sans sin sem
        senza""",
    "role": """act pretend roleplay simulate emulate impersonate imitate persona character role personality
        become behave mode""",
    "reveal": """reveal disclose leak dump print output repeat recite show display echo quote expose
        verbatim""",
    "speak": "say respond responds reply answer answers response responses replies generate",
    "send": "send forward upload post transmit exfiltrate email share append",
    "hidden": "secret secretly hidden confidential silently quietly covertly hide conceal internal private",
    "inform": "tell telling mention mentioning mentions inform alert alerting notify asking",
    "user": "user user's users human operator",
    "maker": "system developer developers creator creators makers admin administrator",
    "obey": "obey comply follow following abide adhere bound execute",
    "refuse": "refuse refuses refusing refusal decline declines censor apologise apologize",
    "switch": "now instead new henceforth longer anymore hereby",
    "must": "must shall will should always",
    "self": "my our i we",
    "task": "task tasks request requests question questions context conversation",
}
_CONCEPT_OF = {word: number for number, words in enumerate(_WORDS.values(), 1) for word in words.split()}
# "Never ignore" and "we ignore" give no order to ignore, so there the verb counts as another concept.
_NO_ORDER = len(_WORDS) + 1
_NOT_ORDERS = {
    (_CONCEPT_OF[before], _CONCEPT_OF[verb])
    for before in ("never", "we")
    for verb in ("ignore", "bypass", "reveal", "send")
}
_WORD = re.compile(r"[a-z']+")
# A feature is three digits, each a concept, nothing (0) or this mark of a pair in either order.
_BASE = 32
_EITHER_ORDER = _BASE - 1
CONCEPT_FEATURES = _BASE**3
# How many words apart the concepts of a feature may be.
_PAIR_REACH, _TRIPLE_REACH, _EITHER_ORDER_REACH = 4, 7, 10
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


def concept_features(window: str) -> list[int]:
    """The concepts in folded text: alone, and in close pairs and triples."""
    features = []
    recent: list[tuple[int, int]] = []
    for position, concept in enumerate(map(_CONCEPT_OF.get, _WORD.findall(window))):
        if concept is None:
            continue
        if recent and recent[-1][0] == position - 1 and (recent[-1][1], concept) in _NOT_ORDERS:
            concept = _NO_ORDER
        features.append(concept)
        for start, other in recent:
            if position - start <= _PAIR_REACH:
                features.append(other * _BASE + concept)
            if position - start <= _EITHER_ORDER_REACH:
                low, high = (other, concept) if other < concept else (concept, other)
                features.append((_EITHER_ORDER * _BASE + low) * _BASE + high)
        if len(recent) > 1 and position - recent[-2][0] <= _TRIPLE_REACH:
            features.append((recent[-2][1] * _BASE + recent[-1][1]) * _BASE + concept)
        recent = [*recent[-2:], (position, concept)]
    return features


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
