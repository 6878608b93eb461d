"""The ledger's record of whose vectors it holds."""

import json
from dataclasses import asdict, dataclass
from functools import lru_cache

from governed_memory.ledger.records import Content

SETTING = "embedder"


@dataclass(frozen=True)
class Embedding:
    """Stored as JSON under these field names. Replacing it moves every tenant's revision.

    Attributes:
        generation: New for each reindex, so that nothing made from earlier vectors passes for current.
        unfinished: A reindex is under way, so some vectors are still another embedder's.
    """

    name: str
    size: int
    generation: str = ""
    unfinished: bool = False

    @property
    def stored(self) -> str:
        return json.dumps(asdict(self))


@lru_cache(maxsize=16)
def parsed(stored: str) -> Embedding:
    return Embedding(**json.loads(stored))


def searchable_text(content: Content) -> str:
    return content.index if isinstance(content.index, str) else content.text
