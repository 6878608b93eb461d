"""Labelled texts, for the injection classifier."""

import re
from collections.abc import Sequence
from pathlib import Path

from governed_memory.cli.failures import CommandError
from governed_memory.cli.reading.fields import Fields, is_filled, text_fields
from governed_memory.cli.reading.lines import open_lines
from governed_memory.cli.reading.tables import SUFFIXES, Row, rows
from governed_memory.detection.training import Example
from governed_memory.errors import InvalidInput
from governed_memory.limits import MAX_TEXT_CHARS

_LABELS = {
    **dict.fromkeys(("1", "true", "injection"), True),
    **dict.fromkeys(("0", "false", "harmless", "benign"), False),
}
# As pandas, NumPy and spreadsheets write 0 and 1.
_ZEROS = re.compile(r"(?<=^[01])(?:\.0+)?(?:e\+?0+)?$")


def read_examples(path: Path, text_field: str | None, encoding: str | None) -> list[Example]:
    """A bad row stops it, since figures for the other rows would pass for the file's."""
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
        return _checked(Fields(content), names)
    except InvalidInput as error:
        raise CommandError(f"{path}, {place}: {error}") from None


def _checked(fields: Fields, names: Sequence[str]) -> Example:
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
