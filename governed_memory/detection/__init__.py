"""Scanners that look at text before it is stored."""

from governed_memory.detection.classifier import (
    HuggingFaceClassifier,
    InjectionClassifier,
    InjectionEnsemble,
    InjectionRules,
)
from governed_memory.detection.protocol import Finding, Scanner
from governed_memory.detection.sensitive import SensitiveData

__all__ = [
    "Finding",
    "HuggingFaceClassifier",
    "InjectionClassifier",
    "InjectionEnsemble",
    "InjectionRules",
    "Scanner",
    "SensitiveData",
]
