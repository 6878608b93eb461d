"""The scanner of sensitive data, which runs on every write."""

import re
from collections.abc import Sequence

from governed_memory.detection.protocol import Finding
from governed_memory.kernel.policy import Policy


class SensitiveData:
    """Finds the built-in kinds and the patterns of `policy`, but for those that it ignores."""

    def __init__(self, policy: Policy | None = None) -> None:
        self._rules = (policy or Policy()).sensitive

    def scan(self, texts: Sequence[str]) -> list[list[Finding]]:
        return [
            [
                Finding(kind, match.span())
                for kind, pattern in self._rules.patterns.items()
                for match in re.finditer(pattern, text)
                if match[0]
            ]
            for text in texts
        ]
