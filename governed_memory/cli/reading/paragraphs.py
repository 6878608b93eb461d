"""Cuts lines of text into records."""

import re
from collections.abc import Iterable, Iterator
from itertools import groupby

# Any indent, and a list marker, since a fence may sit inside a list item.
_FENCE = re.compile(r"\s*(?:(?:[-*+]|\d+[.)])\s+)?(`{3,}(?=[^`]*$)|~{3,})")
_HEADING = re.compile(r" {0,3}#{1,6}(?:\s|$)")
_UNDERLINE = re.compile(r" {0,3}(?:=+|-+)$")
_DIVIDER = re.compile(r" {0,3}([-*_])(?: *\1){2,}$")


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
