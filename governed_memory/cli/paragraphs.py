"""Cuts text into records. Lines end in a bare line feed by the time they get here."""

import re
from collections.abc import Iterator
from itertools import groupby

# Any indent, and a list marker, since a fence may sit inside a list item.
_FENCE = re.compile(r"\s*(?:(?:[-*+]|\d+[.)])\s+)?(`{3,}(?=[^`]*$)|~{3,})")
_HEADING = re.compile(r" {0,3}#{1,6}(?:\s|$)")
_UNDERLINE = re.compile(r" {0,3}(?:=+|-+)$")
_DIVIDER = re.compile(r" {0,3}([-*_])(?: *\1){2,}$")


def text_paragraphs(text: str) -> list[str]:
    return ["\n".join(lines) for has_text, lines in groupby(_lines(text), key=bool) if has_text]


def markdown_paragraphs(text: str) -> list[str]:
    """A fenced code block stays whole, and headings stay with the paragraph after them."""
    paragraphs: list[str] = []
    pending: list[str] = []
    for block in _blocks(_lines(text)):
        if len(block) == 1 and _DIVIDER.match(block[0]):
            continue
        pending.append("\n".join(block).rstrip())
        if not _is_heading(block):
            paragraphs.append("\n\n".join(pending))
            pending = []
    return [*paragraphs, "\n\n".join(pending)] if pending else paragraphs


def _lines(text: str) -> list[str]:
    return [line.rstrip() for line in text.split("\n")]


def _blocks(lines: list[str]) -> Iterator[list[str]]:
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
