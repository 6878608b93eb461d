"""The default injection scanner."""

from collections.abc import Sequence

from governed_memory.detection.injection import find_injection
from governed_memory.detection.protocol import INJECTION, Finding


class InjectionEnsemble:
    def scan(self, texts: Sequence[str]) -> list[list[Finding]]:
        return [[Finding(INJECTION)] if find_injection(text) else [] for text in texts]
