"""A file's lines, read a bounded piece at a time, and the paragraphs of plain text."""

import codecs
import io
import json
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import groupby
from pathlib import Path
from typing import TextIO

import click

from governed_memory.cli.output import CommandError
from governed_memory.limits import MAX_TEXT_CHARS

# Room for the longest text and the most metadata, with every character escaped.
LONGEST_ITEM = 16 * MAX_TEXT_CHARS
_BYTE_ORDER_MARKS = (codecs.BOM_UTF8, codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)


class BadFile(Exception):
    """The file cannot be read reliably. Its name is put before the message."""


class Lines:
    """Counts lines, and stops a reader that takes in more than one item can hold without calling `done`."""

    def __init__(self, file: TextIO, encoding: str) -> None:
        self._file, self._encoding = file, encoding
        self._has_ended = True
        self._taken = 0
        self.number = 0
        self.last = ""

    def __iter__(self) -> Iterator[str]:
        return self.pieces(LONGEST_ITEM + 1)

    def pieces(self, size: int) -> Iterator[str]:
        """Yield lines, with those over `size` cut up."""
        while piece := self._file.readline(size):
            self.number += self._has_ended
            self._has_ended = piece.endswith("\n")
            self._taken += len(piece)
            self._check(piece)
            self.last = piece
            yield piece

    def done(self) -> None:
        self._taken = 0

    def _check(self, piece: str) -> None:
        cure = "Save it as UTF-8, or name its encoding, as in --encoding cp1252."
        if not piece.isascii():
            try:
                # Bytes that could not be decoded arrive as lone surrogates, so their line is known.
                piece.encode()
            except UnicodeEncodeError:
                raise BadFile(f"is not {self._encoding} text (line {self.number}). {cure}") from None
        if "\0" in piece:
            raise BadFile(f"holds NUL bytes (line {self.number}), so it is not text. {cure}")
        if self._taken > LONGEST_ITEM:
            raise BadFile(
                f"has a paragraph or row of over {LONGEST_ITEM:,} characters (line {self.number}). "
                "Split it with blank lines, or into rows."
            )


@contextmanager
def open_lines(path: Path, encoding: str | None, *, content: Path | None = None) -> Iterator[Lines]:
    """Open `path`, or its copy `content`. A failure to read it becomes a `CommandError` that names it."""
    try:
        with (content or path).open("rb") as raw:
            # UTF-8, unless the first bytes say UTF-16 or UTF-32. A byte order mark outranks --encoding.
            if not encoding or raw.peek(4).startswith(_BYTE_ORDER_MARKS):
                encoding = json.detect_encoding(raw.peek(4)[:4]).upper().removesuffix("-SIG")
            codec = "utf-8-sig" if codecs.lookup(encoding).name == "utf-8" else encoding
            with io.TextIOWrapper(raw, codec, errors="surrogateescape") as file:
                yield Lines(file, encoding)
    except BadFile as error:
        raise CommandError(f"{path} {error}") from None
    except UnicodeError:
        raise CommandError(f"{path} is not {encoding} text. Check --encoding.") from None
    except OSError as error:
        raise unreadable(path, error) from None


def unreadable(path: Path, error: OSError) -> CommandError:
    return CommandError(f"{path} cannot be read: {error.strerror}. Check the path.")


def _text_encoding(_context: click.Context, _option: click.Parameter, name: str | None) -> str | None:
    try:
        # Unlike codecs.lookup, this refuses hex and the like.
        io.TextIOWrapper(io.BytesIO(), "utf-8" if name is None else name)
    except LookupError:
        raise click.BadParameter("Use a name such as cp1252 or utf-16.") from None
    return name


encoding_option = click.option(
    "--encoding", metavar="NAME", callback=_text_encoding, help="The files' encoding. Default: Unicode."
)


def text_paragraphs(lines: Iterable[str]) -> Iterator[str]:
    return ("\n".join(group) for has_text, group in groupby(map(str.rstrip, lines), key=bool) if has_text)
