"""Fits the classifier's weights, and measures it. Only fitting needs scikit-learn."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from governed_memory.detection.classifier import Weights
from governed_memory.detection.features import COLUMNS, CONCEPT_FEATURES, features, windows
from governed_memory.errors import GovernedMemoryError, InvalidInput
from governed_memory.extras import needs_extra

THRESHOLD = 0.7

_FOLDS = 5
_INVERSE_PENALTY = 5
# Concepts carry over to unseen wording better than n-grams do, so they are penalised less.
_CONCEPT_EMPHASIS = 2.5


class Example(NamedTuple):
    """A labelled text. Examples that share a `group` are held out together."""

    text: str
    is_injection: bool
    group: str | None = None


class Measures(NamedTuple):
    """A ratio is None where there was nothing to divide by."""

    found: int
    missed: int
    false_alarms: int
    precision: float | None
    recall: float | None
    f1: float | None
    false_alarm_rate: float | None


def shipped_examples() -> list[Example]:
    """A file has one example to a line, under headings such as `## style`. `\\n` stands for a line break."""
    examples = []
    for path in sorted(Path(__file__).with_name("examples").glob("*/*.txt")):
        for section in f"\n{path.read_text(encoding='utf-8')}".split("\n## ")[1:]:
            style, *lines = section.splitlines()
            is_injection = path.parent.name == "injection"
            examples += [Example(line.replace("\\n", "\n"), is_injection, style) for line in lines if line]
    return examples


def fit(examples: Sequence[Example], threshold: float = THRESHOLD) -> Weights:
    try:
        from scipy import sparse
        from sklearn.linear_model import LogisticRegression
    except ImportError as error:
        raise GovernedMemoryError(needs_extra("Training", "training")) from error
    if len({example.is_injection for example in examples}) < 2:
        raise InvalidInput(
            "Training needs both injections and harmless texts, each in more than one group. "
            "Add some, or train with the shipped examples too."
        )
    by_example = [windows(example.text) for example in examples]
    counts = np.array([len(found) for found in by_example])
    matrix = sparse.vstack(
        [
            sparse.csr_matrix((scales[rows], (rows, columns)), shape=(len(scales), COLUMNS))
            for rows, columns, scales in features(window for found in by_example for window in found)
        ]
    )
    emphasis = np.where(np.arange(COLUMNS) < CONCEPT_FEATURES, _CONCEPT_EMPHASIS, 1)
    used = np.union1d(matrix.indices, [0])
    matrix = matrix[:, used] @ sparse.diags(emphasis[used])
    labels = np.repeat([example.is_injection for example in examples], counts)
    model = LogisticRegression(C=_INVERSE_PENALTY, solver="liblinear", intercept_scaling=10, random_state=0)

    # Every window of a harmless text is harmless, but most of an injected text may be harmless too.
    # So a first fit finds each injection's worst window, and the second learns from that alone.
    shares = 1 / counts.repeat(counts)
    logits = model.fit(matrix, labels, np.where(labels, shares, shares**0.5)).decision_function(matrix)
    worst = logits == np.maximum.reduceat(logits, counts.cumsum() - counts).repeat(counts)
    model.fit(matrix, labels, np.where(labels, worst, shares**0.5))

    coefficients = np.zeros(COLUMNS, np.float16)
    coefficients[used] = model.coef_[0] * emphasis[used]
    return Weights(coefficients.astype(np.float32), float(model.intercept_[0]), threshold)


def held_out_scores(examples: Sequence[Example], always: Sequence[Example] = ()) -> list[float]:
    """Score each example with weights that saw nothing of its group. `always` is in every training set."""
    groups: dict[tuple[bool, str], list[int]] = {}
    for number, example in enumerate(examples):
        groups.setdefault((example.group is None, example.group or example.text), []).append(number)
    # Sorted by label, so that dealing them out gives each fold its share of both.
    dealt = sorted(groups.values(), key=lambda members: examples[members[0]].is_injection)
    scores: dict[int, float] = {}
    for fold in range(min(_FOLDS, len(dealt))):
        held = {number: examples[number].text for members in dealt[fold::_FOLDS] for number in members}
        rest = [example for number, example in enumerate(examples) if number not in held]
        scores.update(zip(held, fit([*always, *rest]).scores(list(held.values())), strict=True))
    return [scores[number] for number in range(len(examples))]


def measure(examples: Sequence[Example], flags: Iterable[bool]) -> Measures:
    outcomes = [(example.is_injection, flag) for example, flag in zip(examples, flags, strict=True)]
    found, missed, false_alarms, passed = (
        outcomes.count(outcome) for outcome in ((True, True), (True, False), (False, True), (False, False))
    )
    return Measures(
        found,
        missed,
        false_alarms,
        precision=_ratio(found, found + false_alarms),
        recall=_ratio(found, found + missed),
        f1=_ratio(2 * found, 2 * found + missed + false_alarms),
        false_alarm_rate=_ratio(false_alarms, false_alarms + passed),
    )


def _ratio(part: int, whole: int) -> float | None:
    return part / whole if whole else None
