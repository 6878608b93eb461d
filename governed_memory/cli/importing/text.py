"""A file's lines, read a bounded piece at a time, and the paragraphs of text and Markdown."""

import codecs
import io
import re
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
# Any indent, and a list marker, since a fence may sit inside a list item.
_FENCE = re.compile(r"\s*(?:(?:[-*+]|\d+[.)])\s+)?(`{3,}(?=[^`]*$)|~{3,})")
_HEADING = re.compile(r" {0,3}#{1,6}(?:\s|$)")
_UNDERLINE = re.compile(r" {0,3}(?:=+|-+)$")
_DIVIDER = re.compile(r" {0,3}([-*_])(?: *\1){2,}$")


class BadFile(Exception):
    """None of the file can be trusted to be read rightly. The message follows the file's name."""


class Lines:
    """Counts lines, and stops a reader that takes in more than one item can hold without calling `done`."""

    def __init__(self, file: TextIO, encoding: str) -> None:
        self._file, self._encoding = file, encoding
        self._has_ended = True
        self._taken = 0
        self.number = 0

    def __iter__(self) -> Iterator[str]:
        return self.pieces(LONGEST_ITEM + 1)

    def pieces(self, size: int) -> Iterator[str]:
        """Lines, with those over `size` cut up."""
        while piece := self._file.readline(size):
            self.number += self._has_ended
            self._has_ended = piece.endswith("\n")
            self._taken += len(piece)
            self._check(piece)
            yield piece

    def done(self) -> None:
        self._taken = 0

    def _check(self, piece: str) -> None:
        cure = "Save it as UTF-8, or name its encoding, as in --encoding cp1252 or --encoding utf-16."
        if not piece.isascii():
            try:
                # Bytes that could not be decoded arrive as lone surrogates, so their line is known.
                piece.encode()
            except UnicodeEncodeError:
                raise BadFile(f"is not {self._encoding} text (line {self.number}). {cure}") from None
        if "\0" in piece:
            raise BadFile(f"holds NUL bytes (line {self.number}), so it is UTF-16 or not text. {cure}")
        if self._taken > LONGEST_ITEM:
            raise BadFile(
                f"has a paragraph or row of over {LONGEST_ITEM:,} characters (line {self.number}). "
                "Split it with blank lines, or into rows."
            )


@contextmanager
def open_lines(path: Path, encoding: str | None, *, content: Path | None = None) -> Iterator[Lines]:
    """What goes wrong while they are read is told under the name `path`. `content` is a copy to read."""
    encoding = encoding or "UTF-8"
    codec = "utf-8-sig" if codecs.lookup(encoding).name == "utf-8" else encoding
    try:
        with (content or path).open(encoding=codec, errors="surrogateescape") as file:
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
    "--encoding", metavar="NAME", callback=_text_encoding, help="The files' encoding. Default: UTF-8."
)


def text_paragraphs(lines: Iterable[str]) -> Iterator[str]:
    return ("\n".join(group) for has_text, group in groupby(map(str.rstrip, lines), key=bool) if has_text)


def markdown_paragraphs(lines: Iterable[str]) -> Iterator[str]:
    """A fenced code block stays whole, and headings stay with the paragraph after them."""
    pending: list[str] = []
    for block in _blocks(map(str.rstrip, lines)):
        if len(block) == 1 and _DIVIDER.match(block[0]):
            continue
        pending.append("\n".join(block).rstrip())
        if not _is_heading(block):
            yield "\n\n".join(pending)
            pending = []
    if pending:
        yield "\n\n".join(pending)


def _blocks(lines: Iterable[str]) -> Iterator[list[str]]:
    block: list[str] = []
    fence: str | None = None
    for line in lines:
        if fence:
            if line.lstrip().startswith(fence) and not line.lstrip().strip(fence[0]):
                fence = None
            block.append(line)
            continue
        if block and (not line or _HEADING.match(line)):
            yield block
            block = []
        if opening := _FENCE.match(line):
            fence = opening[1]
        if line:
            block.append(line)
    if block:
        yield block


def _is_heading(block: list[str]) -> bool:
    if len(block) == 2:
        return bool(_UNDERLINE.match(block[1]))
    return len(block) == 1 and bool(_HEADING.match(block[0]))
