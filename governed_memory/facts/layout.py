"""How facts are named, and where they are stored.

A state is the key NAME, so the kernel keeps it to one current value. Each member of a many-valued fact is
the key NAME in a namespace one level down. An event is the key "event:DIGEST", which no name can spell.
"""

import json
import re
import unicodedata
from enum import StrEnum
from hashlib import sha256
from typing import NamedTuple

from governed_memory.kernel.policy import Policy
from governed_memory.kernel.policy_sections import spelling
from governed_memory.results import Record

SECTION = "remembered"
FACTS = ("facts",)
PREFERENCES = ("preferences",)


class Kind(StrEnum):
    STATE = "state"
    MEMBER = "member"
    EVENT = "event"


class Address(NamedTuple):
    namespace: tuple[str, ...]
    key: str


def address_of(record: Record) -> Address:
    return Address(record.namespace, record.key or "")


def kind_of(record: Record) -> Kind:
    return Kind(record.metadata[SECTION]["kind"])


def name_of(record: Record) -> str:
    return str(record.metadata[SECTION]["name"])


def canonical_name(policy: Policy, words: str) -> str:
    """The declared slot's name, or else the words without case and separators, as slots are matched."""
    visible = "".join(letter for letter in words if unicodedata.category(letter)[0] != "C")
    bare = re.sub("^event:+", "event", spelling(unicodedata.normalize("NFKC", visible)))
    declared = policy.slot(words) or policy.slot(bare)
    return declared[0] if declared else bare


def has_many(policy: Policy, name: str) -> bool:
    declared = policy.slot(name)
    return declared is not None and declared[1].many


def folded(text: str) -> str:
    """The text without case and spacing. It groups texts, and never shows that one repeats another."""
    return " ".join(text.casefold().split()).rstrip(".。")


def digest(*parts: object) -> str:
    return sha256(json.dumps(parts).encode()).hexdigest()[:20]


def inferred_ref(name: str) -> str:
    """By this, a stated value retracts an inferred one without reading it."""
    return f"inferred:{name}"
