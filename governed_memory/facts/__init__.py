"""Turn chat messages into short facts, with any framework's model."""

from governed_memory.facts.extraction import ExtractionError, extract_facts

__all__ = ["ExtractionError", "extract_facts"]
