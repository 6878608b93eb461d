"""The default injection scanner."""

from collections.abc import Sequence

from governed_memory.detection.classifier import InjectionClassifier
from governed_memory.detection.injection import find_injection
from governed_memory.detection.protocol import INJECTION, Finding, Scanner, checked_texts
from governed_memory.errors import InvalidInput


class InjectionRules:
    """Flags the well-known wordings of an injection."""

    def scan(self, texts: Sequence[str]) -> list[list[Finding]]:
        return [[Finding(INJECTION)] if find_injection(text) else [] for text in checked_texts(texts)]


class InjectionEnsemble:
    """Flags what either the rules or `classifier` flags. The default classifier is the shipped one."""

    def __init__(self, classifier: Scanner | None = None) -> None:
        if isinstance(classifier, type) or not (classifier is None or hasattr(classifier, "scan")):
            raise InvalidInput("classifier must be a scanner, such as InjectionClassifier(path).")
        self._classifier = InjectionClassifier() if classifier is None else classifier

    def scan(self, texts: Sequence[str]) -> list[list[Finding]]:
        both = zip(InjectionRules().scan(texts), self._classifier.scan(texts), strict=True)
        return [list(dict.fromkeys([*by_rule, *by_classifier])) for by_rule, by_classifier in both]
