"""A file's lines, read a bounded piece at a time, and the paragraphs of text and Markdown."""

import codecs
import io
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import cache
from itertools import groupby
from pathlib import Path
from typing import TextIO

import click
from markdown_it import MarkdownIt
from markdown_it.token import Token

from governed_memory.cli.output import CommandError
from governed_memory.limits import MAX_TEXT_CHARS

# Room for the longest text and the most metadata, with every character escaped.
LONGEST_ITEM = 16 * MAX_TEXT_CHARS
_SECTION_CHARS = 2**16


class BadFile(Exception):
    """The file cannot be read reliably. Its name is put before the message."""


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
        """Yield lines, with those over `size` cut up."""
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
    """Open `path`, or its copy `content`. A failure to read it becomes a `CommandError` that names it."""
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
    """Split at blank lines and headings. Fenced code stays whole, and headings join the block after them."""
    pending: list[str] = []
    for section, tokens in _parsed_sections(map(str.rstrip, lines)):
        for text, is_heading in _blocks(section, tokens):
            pending.append(text)
            if not is_heading:
                yield "\n\n".join(pending)
                pending = []
    if pending:
        yield "\n\n".join(pending)


def without_headings(paragraph: str) -> str:
    """Return a paragraph without the headings that open it, unless it is nothing else."""
    lines, start = paragraph.split("\n"), 0
    for first, end in _spans(_parser().parse(paragraph), "heading_open"):
        if not any(lines[start:first]):
            start = end
    return "\n".join(lines[start:]) or paragraph


@cache
def _parser() -> MarkdownIt:
    # With these rules on, a fence would not be found if it is indented or follows an HTML tag.
    return MarkdownIt("commonmark").disable(["code", "html_block", "reference", "inline"])


def _parsed_sections(lines: Iterable[str]) -> Iterator[tuple[list[str], list[Token]]]:
    """Parse a long file in sections. Each ends outside a fence, at a blank line before an unindented one."""
    parser = _parser()
    section: list[str] = []
    size, enough = 0, _SECTION_CHARS
    for line in lines:
        if size > enough and not section[-1] and line[:1].strip():
            tokens = parser.parse("\n".join(section) + "\n")
            if any(end == len(section) for _, end in _spans(tokens, "fence")):
                enough = 2 * size
            else:
                yield section, tokens
                section, size, enough = [], 0, _SECTION_CHARS
        section.append(line)
        size += len(line) + 1
    yield section, parser.parse("\n".join(section) + "\n")


def _blocks(lines: list[str], tokens: list[Token]) -> Iterator[tuple[str, bool]]:
    """Yield each block's text, and whether it is only a heading. A lone divider is dropped."""
    fenced = {number for start, end in _spans(tokens, "fence") for number in range(start, end)}
    headings = {
        (start, end)
        for start, end in _spans(tokens, "heading_open")
        # An indented "#" is a comment in code, and several lines above "---" are rarely meant as a heading.
        if not lines[start].startswith(("    ", "\t")) and end - start <= 2
    }
    breaks = {start for start, _ in headings if lines[start].lstrip().startswith("#")}
    dividers, start = set(_spans(tokens, "hr")), 0
    for number, line in enumerate([*lines, ""]):
        is_gap = not line and number not in fenced
        if is_gap or number in breaks:
            if start < number and (start, number) not in dividers:
                yield "\n".join(lines[start:number]).rstrip(), (start, number) in headings
            start = number + is_gap


def _spans(tokens: list[Token], kind: str) -> Iterator[tuple[int, int]]:
    """Yield the first line of each token of this kind, and the line after its last."""
    return ((token.map[0], token.map[1]) for token in tokens if token.type == kind and token.map)
