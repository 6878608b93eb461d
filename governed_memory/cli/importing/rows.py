"""The rows of CSV, JSON Lines and JSON files, their fields, and rows as a classifier's examples."""

import csv
import json
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from decimal import Decimal
from itertools import chain, islice
from pathlib import Path
from typing import Any

import click
import ijson

from governed_memory.cli.importing.text import LONGEST_ITEM, BadFile, Lines, open_lines
from governed_memory.cli.output import CommandError
from governed_memory.detection.training import Example
from governed_memory.errors import InvalidInput
from governed_memory.limits import MAX_NESTING, MAX_TEXT_CHARS

_ROUNDED = re.compile(r"\d[.,]\d+E\+\d+")
_LARGEST_EXACT_FLOAT = 2**53
text_field_option = click.option(
    "--text-field", metavar="NAME", help="The field with a row's text. Default: text, else content."
)
Row = tuple[str, dict[str, Any] | str]
_CSV, _JSON_LINES = (".csv", ".tsv"), (".jsonl", ".ndjson")
SUFFIXES = (*_CSV, *_JSON_LINES, ".json")
_SEPARATORS = ",;\t|"
_EXCELS_HINT = re.compile(r"sep=(.)\s*")
_NO_OBJECT = "It is not a JSON object with fields."
_NO_TEXT = "has no text. Leave it out."
_TWICE = "It has a field twice. Keep one."
_HOLDS_ROWS = (
    "A quote opens a cell here that takes in whole rows, through line {last}. If the quotes are text, quote "
    'their cells and double them (""). If it is one cell, import that row from JSON Lines.'
)
_MOST_TITLE_LINES = 20
_PIECE = 2**16
_ESCAPE = re.compile(r"\\\\|\\u[dD][89abAB]..\\u[dD][c-fC-F]..|(?P<half>\\u[dD][89a-fA-F]..)")
_LONGEST_ESCAPE = 12
_LABELS = {
    **dict.fromkeys(("1", "true", "injection"), True),
    **dict.fromkeys(("0", "false", "harmless", "benign"), False),
}
# As pandas, NumPy and spreadsheets write 0 and 1.
_ZEROS = re.compile(r"(?<=^[01])(?:\.0+)?(?:e\+?0+)?$")


def folded(name: str) -> str:
    """Normalise a field's name, so that "Created At" and "created_at" are one."""
    return "_".join(name.casefold().split())


def text_fields(named: str | None) -> tuple[str, ...]:
    return (folded(named),) if named else ("text", "content")


def is_filled(value: object) -> bool:
    return value is not None and bool(str(value).strip())


class Fields:
    """A row's fields by their folded names. `rest` holds those that were not taken."""

    def __init__(self, row: dict[str, Any]) -> None:
        self.rest = dict(row)
        self._names: dict[str, list[str]] = {}
        for name in row:
            self._names.setdefault(folded(name), []).append(name)

    def __contains__(self, field: str) -> bool:
        return field in self._names

    def take(self, field: str) -> Any:
        names = self._names.get(field, [])
        if len(names) > 1:
            raise InvalidInput(f"It has several fields named {field}. Keep one.")
        return self.rest.pop(names[0]) if names else None

    def take_name(self, field: str) -> str | None:
        value = self.take(field)
        if isinstance(value, float) and value.is_integer() and abs(value) < _LARGEST_EXACT_FLOAT:
            value = int(value)
        if isinstance(value, bool) or not isinstance(value, str | int | None):
            raise InvalidInput(f"Its {field} must be a string or a whole number.")
        name = "" if value is None else str(value).strip()
        if _ROUNDED.fullmatch(name):
            raise InvalidInput(
                f"A spreadsheet has rounded its {field}. Format the column as text, and export again."
            )
        # pandas writes 42 as 42.0 in a column that has a blank.
        return re.sub(r"^(\d+)\.0$", r"\1", name) or None

    def take_text(self, names: Sequence[str]) -> Any:
        """Remove and return the first of these fields that is not blank."""
        if not (present := [name for name in names if name in self]):
            is_wrapper = any(
                value and isinstance(value, list) and isinstance(value[0], dict)
                for value in self.rest.values()
            )
            cure = "If its rows are in a list inside it, save that list alone. " * is_wrapper
            raise InvalidInput(
                f"It has no field {' or '.join(names)}. {cure}Name the text's field with --text-field."
            )
        filled = (
            field for field in present if any(is_filled(self.rest[name]) for name in self._names[field])
        )
        text = self.take(next(filled, present[0]))
        return "" if text is None else text


class _RepeatedField(Exception):
    """A JSON object has one field twice, and a parser would silently keep the last value."""


def rows(lines: Lines, suffix: str, text_fields: Sequence[str]) -> Iterator[Row]:
    """Yield each row's place with its fields, or with why it cannot be read. `suffix` is in `SUFFIXES`."""
    if suffix in _CSV:
        return _csv_rows(lines, text_fields)
    return _json_lines_rows(lines) if suffix in _JSON_LINES else _json_rows(lines)


def _csv_rows(lines: Lines, text_fields: Sequence[str]) -> Iterator[Row]:
    csv.field_size_limit(LONGEST_ITEM)
    source = iter(lines)
    separator, header = _header(source, lines, text_fields)
    # In a file that puts no space after its separators, one with a space after it is prose.
    between_cells = re.compile(re.escape(separator) + ("" if f"{separator} " in lines.last else "(?! )"))
    taken: list[str] = []
    reader = csv.reader(_noting(source, taken), delimiter=separator, skipinitialspace=True, strict=True)
    while True:
        lines.done()
        taken.clear()
        first = lines.number + 1
        try:
            cells = [cell.strip() for cell in next(reader)]
        except StopIteration:
            return
        except csv.Error:
            fault = 'a quote that is not closed, or one inside a quoted cell that is not doubled ("")'
            if len(taken) > 1:
                raise BadFile(
                    f"has {fault}, from line {first} on, so its rows cannot be told apart."
                ) from None
            if separator != "\t":
                yield f"line {first}", f"It has {fault}."
                continue
            # Most programs that write tabs quote nothing, so the quotes are part of the text.
            cells = [cell.strip() for cell in taken[0].split(separator)]
        ends = (taken[0], taken[-1])
        if len(taken) > 1 and all(len(between_cells.split(end)) >= len(header) > 1 for end in ends):
            yield f"line {first}", _HOLDS_ROWS.format(last=lines.number)
            continue
        # Files that were joined together repeat their header.
        if any(cells) and [folded(cell.lstrip("\ufeff")) for cell in cells] != header:
            yield f"line {first}", _named(cells, header)


def _noting(source: Iterator[str], taken: list[str]) -> Iterator[str]:
    for line in source:
        taken.append(line)
        yield line


def _json_lines_rows(lines: Lines) -> Iterator[Row]:
    for count, line in enumerate(filter(str.strip, lines)):
        lines.done()
        if count == 0 and re.match(r"\s*\[\s*(\{|$)", line):
            raise BadFile("holds a JSON array, and not an object on each line. Give it the suffix .json.")
        try:
            value = json.loads(line.lstrip("\ufeff"), object_pairs_hook=_without_repeats)
            row = value if isinstance(value, dict) else _NO_OBJECT
        except _RepeatedField:
            row = _TWICE
        except json.JSONDecodeError as error:
            row = f"It is not JSON, at column {error.colno}. JSON Lines has one whole object on each line."
        except (RecursionError, ValueError):
            row = "It is nested too deeply, or holds an enormous number."
        yield f"line {lines.number}", row


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(fields := dict(pairs)) < len(pairs):
        raise _RepeatedField
    return fields


def _json_rows(lines: Lines) -> Iterator[Row]:
    """Yield the items of an array, or objects that follow each other."""
    depth, count, in_array = 0, 0, False
    for event, value in _json_events(lines):
        if depth == 0:
            if event == ("end_array" if in_array else "start_array"):
                in_array = not in_array
                continue
            count += 1
            builder, where = ijson.ObjectBuilder(), f"line {lines.number}, item {count}"
            names: list[set[str]] = []
            has_repeats = False
        if event == "start_map":
            names.append(set())
        elif event == "end_map":
            names.pop()
        elif event == "map_key":
            has_repeats = has_repeats or value in names[-1]
            names[-1].add(value)
        builder.event(event, float(value) if isinstance(value, Decimal) else value)
        depth += event.startswith("start_") - event.startswith("end_")
        if depth > 2 * MAX_NESTING:
            raise BadFile(f"is nested past the limit of {MAX_NESTING} levels (line {lines.number}).")
        if depth == 0:
            lines.done()
            row = builder.value if isinstance(builder.value, dict) else _NO_OBJECT
            yield where, _TWICE if has_repeats else row


def _json_events(lines: Lines) -> Iterator[tuple[str, Any]]:
    events = ijson.sendable_list()
    parser = ijson.basic_parse_coro(events, multiple_values=True)
    is_blank = True
    try:
        for piece in _with_whole_pairs(lines):
            is_blank = is_blank and piece.isspace()
            parser.send(piece.encode())
            yield from events
            events.clear()
        if is_blank:
            raise BadFile(_NO_TEXT)
        parser.close()
    except (ijson.JSONError, ValueError, ArithmeticError):
        # The parser's own message quotes the text.
        raise BadFile(
            f"is not valid JSON at line {lines.number}. Look there for a cut-off end, a stray or missing "
            "comma or quote, a comment or NaN."
        ) from None
    yield from events


def _with_whole_pairs(lines: Lines) -> Iterator[str]:
    """Yield the text in pieces, and refuse half a surrogate pair, which ijson would silently alter."""
    unchecked = ""
    for piece in chain(lines.pieces(_PIECE), ["\n"]):
        text = unchecked + piece
        # A piece may stop in the middle of an escape.
        end = len(text) if text.endswith("\n") else max(len(text) - _LONGEST_ESCAPE, 0)
        for escape in _ESCAPE.finditer(text):
            if escape.start() >= end:
                break
            if escape["half"]:
                raise BadFile(
                    f"has a lone surrogate on line {lines.number}, such as \\ud83d from an emoji that was "
                    "cut in half. Remove it."
                )
            end = max(end, escape.end())
        unchecked = text[end:]
        # To the parser, an empty piece is the end.
        if end:
            yield text[:end]


def _header(source: Iterator[str], lines: Lines, text_fields: Sequence[str]) -> tuple[str, list[str]]:
    """Read the separator and the column names. The right separator makes the line name the text's column."""
    filled = (line for line in source if line.strip().strip(_SEPARATORS))
    line, separators = next(filled, None), _SEPARATORS
    if line and (hint := _EXCELS_HINT.fullmatch(line)):
        line, separators = next(filled, None), hint[1]
    if line is None:
        raise BadFile(_NO_TEXT)
    first, above = lines.number, list[str]()
    for each in chain([line], islice(filled, _MOST_TITLE_LINES)):
        readings = [(separator, _names(each, separator)) for separator in separators]
        if fitting := [reading for reading in readings if set(reading[1]) & set(text_fields)]:
            break
        above.append(each)
    separator, header = max(fitting, key=lambda reading: len(reading[1]), default=(",", []))
    # A line above it that is as wide as the header is a row, and no title.
    if not header or any(_width(_names(title, separator)) >= _width(header) for title in above):
        raise BadFile(
            f"has no column {' or '.join(text_fields)} on line {first}, which must be the header. "
            "Remove any lines above the header, or name the text's column with --text-field."
        )
    for name, count in Counter(filter(None, header)).items():
        if count > 1:
            columns = [str(at + 1) for at, each in enumerate(header) if each == name]
            raise BadFile(
                f"has one name for columns {' and '.join(columns)} (line {lines.number}). Rename one."
            )
    return separator, header


def _names(line: str, separator: str) -> list[str]:
    return [folded(name) for name in chain(*csv.reader([line], delimiter=separator, skipinitialspace=True))]


def _width(names: list[str]) -> int:
    return sum(map(bool, names))


def _named(cells: list[str], header: list[str]) -> dict[str, Any] | str:
    # A missing or an extra cell shifts the others, which could give the row to another user.
    if any(header[len(cells) :]) or any(cells[len(header) :]):
        return (
            f"It has {len(cells)} cells, and the header has {len(header)}. "
            "Give it one for each column, and quote any that holds the separator."
        )
    # pandas and R number the rows in a first column that has no name.
    if not header[0] and cells[0].isdecimal():
        header, cells = header[1:], cells[1:]
    row = dict(zip(header, cells, strict=False))
    if any(cell and not name for name, cell in zip(header, cells, strict=False)):
        return "It has a value in a column with no name. Name the column in the header."
    return {name: cell or None for name, cell in row.items() if name}


def read_examples(path: Path, text_field: str | None, encoding: str | None) -> list[Example]:
    """Read labelled texts. A bad row is an error, since figures for the rest would pass for the file's."""
    if (suffix := path.suffix.lower()) not in SUFFIXES:
        raise CommandError(f"{path} is not named .csv, .json or .jsonl. Convert it to one of those.")
    names = text_fields(text_field)
    with open_lines(path, encoding) as lines:
        examples = [_example(path, row, names) for row in rows(lines, suffix, names)]
    if not examples:
        raise CommandError(f"{path} has no examples. Leave it out.")
    return examples


def _example(path: Path, row: Row, names: Sequence[str]) -> Example:
    place, content = row
    try:
        if isinstance(content, str):
            raise InvalidInput(content)
        return _checked_example(Fields(content), names)
    except InvalidInput as error:
        raise CommandError(f"{path}, {place}: {error}") from None


def _checked_example(fields: Fields, names: Sequence[str]) -> Example:
    text = fields.take_text(names)
    label = _LABELS.get(_ZEROS.sub("", str(fields.take("label")).strip().lower()))
    if not isinstance(text, str) or not text.strip():
        raise InvalidInput("It has no text. Add it, or leave the row out.")
    if len(text) > MAX_TEXT_CHARS:
        raise InvalidInput(f"Its text is over {MAX_TEXT_CHARS:,} characters. Shorten it.")
    if label is None:
        raise InvalidInput('It needs a "label": 1, true or injection, or else 0, false or harmless.')
    group = next(filter(is_filled, map(fields.take, ("group", "style"))), None)
    return Example(text, label, None if group is None else str(group).strip())
