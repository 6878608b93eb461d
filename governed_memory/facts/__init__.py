"""Turn chat messages into short facts and keep them current, with any framework's model."""

from governed_memory.facts.extraction import extract_facts, extract_relations
from governed_memory.facts.plan import Change, Outcome
from governed_memory.facts.preferences import Preferences
from governed_memory.facts.reconciliation import aremember, remember
from governed_memory.facts.replies import ExtractionError
from governed_memory.facts.shared import WriteBack, awrite_back, write_back

__all__ = [
    "Change",
    "ExtractionError",
    "Outcome",
    "Preferences",
    "WriteBack",
    "aremember",
    "awrite_back",
    "extract_facts",
    "extract_relations",
    "remember",
    "write_back",
]
