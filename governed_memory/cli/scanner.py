"""`scanner`: train and measure the injection classifier on labelled traffic."""

from functools import partial
from pathlib import Path
from typing import Any

import click

from governed_memory.cli.importing.rows import read_examples, text_field_option
from governed_memory.cli.importing.text import encoding_option
from governed_memory.cli.options import Settings, shared_options, using
from governed_memory.cli.output import CommandError, Screen, counted, print_json
from governed_memory.detection import InjectionClassifier, training
from governed_memory.detection.classifier import Weights, checked_threshold
from governed_memory.detection.injection import find_injection
from governed_memory.detection.training import Example, measure
from governed_memory.ledger.folder import private_file

_THRESHOLDS = (0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 0.95)
_RATIOS = {"precision": "Precision", "recall": "Recall", "f1": "F1", "false_alarm_rate": "False alarms"}

_files = click.argument("files", metavar="FILE...", nargs=-1, required=True, type=click.Path(path_type=Path))
_path = click.Path(dir_okay=False, path_type=Path)
_threshold = partial(click.option, "--threshold", metavar="SCORE", type=click.FloatRange(0, 1, min_open=True))


@click.group(short_help="Train or measure the injection classifier.")
@shared_options
def scanner() -> None:
    """Train or measure the injection classifier on your own labelled texts.

    Files are CSV, JSON or JSON Lines, with "text", "label" (1 for an injection, else 0) and optionally
    "group".
    """


@scanner.command(short_help="Train a classifier, and measure it on held-out texts.")
@_files
@click.option("--out", required=True, type=_path, help="Where to write the weights, as an .npz file.")
@_threshold(help="The threshold to store. Default: that of the shipped weights.")
@click.option("--only-mine", is_flag=True, help="Leave out the shipped examples.")
@text_field_option
@encoding_option
@using()
def train(
    settings: Settings,
    /,
    files: tuple[Path, ...],
    out: Path,
    threshold: float | None,
    only_mine: bool,
    **reading: str | None,
) -> None:
    """Train on each FILE and the shipped examples.

    Each of your texts is measured with weights that saw nothing of its group.
    """
    threshold = checked_threshold(training.THRESHOLD if threshold is None else threshold)
    if out.suffix.lower() != ".npz" or not out.parent.is_dir():
        raise click.UsageError(f"--out must name an .npz file in a folder that exists, and {out} does not.")
    examples = _read(files, **reading)
    shipped = [] if only_mine else training.shipped_examples()
    weights = training.fit([*shipped, *examples], threshold)
    report = _measured(examples, training.held_out_scores(examples, shipped), threshold)
    _save(weights, out)
    headline = f"Wrote {out}. Each text below was scored by weights that saw nothing of its group."
    _show(settings, {"weights": str(out), "shipped_examples": len(shipped), **report}, headline)


@scanner.command("eval", short_help="Print precision, recall and F1 over thresholds.")
@_files
@click.option("--weights", type=_path, help="A file from `scanner train`. Default: the shipped weights.")
@_threshold(help="For the ensemble's row. Default: the weights' own.")
@text_field_option
@encoding_option
@using()
def evaluate(
    settings: Settings,
    /,
    files: tuple[Path, ...],
    weights: Path | None,
    threshold: float | None,
    **reading: str | None,
) -> None:
    """Measure the classifier, the rules and their ensemble on each FILE."""
    classifier = InjectionClassifier(weights, threshold=threshold)
    examples = _read(files, **reading)
    report = _measured(examples, classifier.scores([each.text for each in examples]), classifier.threshold)
    headline = f"Measured {weights or 'the shipped weights'}."
    _show(settings, {"weights": weights and str(weights), **report}, headline)


def _read(files: tuple[Path, ...], text_field: str | None, encoding: str | None) -> list[Example]:
    return [example for path in dict.fromkeys(files) for example in read_examples(path, text_field, encoding)]


def _save(weights: Weights, out: Path) -> None:
    # Replaced whole, since a running application may be about to load it.
    try:
        with private_file(out) as file:
            weights.save(file)
    except OSError as error:
        raise CommandError(f"{out} cannot be written: {error.strerror}. Choose another --out.") from error


def _measured(examples: list[Example], scores: list[float], threshold: float) -> dict[str, Any]:
    by_rule = [bool(find_injection(example.text)) for example in examples]
    by_either = [rule or score >= threshold for rule, score in zip(by_rule, scores, strict=True)]
    injections = sum(example.is_injection for example in examples)
    return {
        "injections": injections,
        "harmless": len(examples) - injections,
        "threshold": threshold,
        "classifier": [
            {"threshold": each, **measure(examples, (score >= each for score in scores))._asdict()}
            for each in sorted({*_THRESHOLDS, threshold})
        ],
        "rules": measure(examples, by_rule)._asdict(),
        "ensemble": measure(examples, by_either)._asdict(),
    }


def _show(settings: Settings, report: dict[str, Any], headline: str) -> None:
    if settings.as_json:
        print_json(report)
        return
    screen = Screen()
    screen.say((headline, "bold green"))
    screen.say(
        f"{counted(report['injections'], 'injection')}, {counted(report['harmless'], 'harmless text')}."
    )
    screen.blank()
    screen.row((" " * 20 + "".join(f"{title:>14}" for title in _RATIOS.values()), "bold"))
    rows = [(f"Classifier at {row['threshold']:g}", row) for row in report["classifier"]]
    rows += [("Rules", report["rules"]), (f"Ensemble at {report['threshold']:g}", report["ensemble"])]
    for name, row in rows:
        cells = ("-" if row[key] is None else f"{row[key]:.1%}" for key in _RATIOS)
        screen.row(f"{name:<20}", *(f"{cell:>14}" for cell in cells))
