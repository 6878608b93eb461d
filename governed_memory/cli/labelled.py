"""Reads labelled texts from JSON Lines or CSV. No message quotes a file's content."""

import csv
import io
import json
from collections.abc import Iterator, Mapping
from pathlib import Path

from governed_memory.cli.failures import CommandError
from governed_memory.detection.training import Example
from governed_memory.limits import MAX_TEXT_CHARS

_LABELS = {
    **dict.fromkeys(("1", "1.0", "true", "injection"), True),
    **dict.fromkeys(("0", "0.0", "false", "harmless", "benign"), False),
}
Rows = Iterator[tuple[int, Mapping[str, object]]]


def read_examples(path: Path) -> list[Example]:
    reader = {".jsonl": _json_rows, ".ndjson": _json_rows, ".csv": _csv_rows, ".tsv": _csv_rows}.get(
        path.suffix.lower()
    )
    if reader is None:
        raise CommandError(f"{path} is not named .jsonl or .csv. Convert it to one of those.")
    try:
        content = path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        raise CommandError(f"{path} is not UTF-8 text. Save it as UTF-8.") from error
    except OSError as error:
        raise CommandError(f"{path} cannot be read: {error.strerror}. Check the path.") from error
    examples = [_example(f"{path}, line {line}", row) for line, row in reader(path, content)]
    if not examples:
        raise CommandError(f"{path} has no examples. Leave it out.")
    return examples


def _json_rows(path: Path, content: str) -> Rows:
    for number, line in enumerate(content.split("\n"), 1):
        if not line.strip():
            continue
        try:
            row = json.loads(line)
        except (ValueError, RecursionError):
            row = None
        if not isinstance(row, dict):
            raise CommandError(f"{path}, line {number} is not a JSON object. Put one on each line.")
        yield number, row


def _csv_rows(path: Path, content: str) -> Rows:
    delimiter = max(",;\t", key=content.lstrip().partition("\n")[0].count)
    reader = csv.reader(io.StringIO(content), delimiter=delimiter, strict=True, skipinitialspace=True)
    rows = (cells for cells in reader if any(cell.strip() for cell in cells))
    usual_limit = csv.field_size_limit(MAX_TEXT_CHARS)
    try:
        names = [name.strip().lower() for name in next(rows, ["text", "label"])]
        if names.count("text") != 1 or names.count("label") != 1:
            raise CommandError(f'{path} must start with a row that names one "text" and one "label" column.')
        for cells in rows:
            if any(cells[len(names) :]):
                raise CommandError(
                    f"{path}, line {reader.line_num} has more cells than the first row. Quote its text."
                )
            yield reader.line_num, dict(zip(names, cells, strict=False))
    except csv.Error as error:
        raise CommandError(f"{path}, line {reader.line_num} is not valid CSV: {error}.") from error
    finally:
        csv.field_size_limit(usual_limit)


def _example(place: str, row: Mapping[str, object]) -> Example:
    text, label = row.get("text"), _LABELS.get(str(row.get("label")).strip().lower())
    if not isinstance(text, str) or not text.strip():
        raise CommandError(f'{place} has no "text". Add it, or leave the line out.')
    if len(text) > MAX_TEXT_CHARS:
        raise CommandError(f"{place} has a text of over {MAX_TEXT_CHARS:,} characters. Shorten it.")
    if label is None:
        raise CommandError(f'{place} needs a "label": 1, true or injection, or else 0, false or harmless.')
    groups = (str(row[name]).strip() for name in ("group", "style") if row.get(name) is not None)
    return Example(text, label, next(filter(None, groups), None))
