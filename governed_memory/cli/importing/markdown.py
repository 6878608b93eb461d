"""The paragraphs of Markdown, without what its reader never sees: front matter and comments."""

import re
from collections.abc import Iterable, Iterator
from functools import cache
from itertools import chain, islice

from markdown_it import MarkdownIt
from markdown_it.rules_block import StateBlock, html_block
from markdown_it.token import Token

from governed_memory.cli.importing.text import BadFile

_SECTION_CHARS = 2**16
_MOST_FRONT_MATTER_LINES = 1_000
# YAML's or TOML's. With no setting first, or with a line of prose, the dashes are a divider.
_FRONT_MATTER = re.compile(
    r"(---|\+\+\+)\n(?:#.*\n)*[\w.-]+ *[:=].*\n"
    r"(?>(?:[\w .'\"-]+[:=].*|[ \t#\[\]}].*|- .*|)\n)*?(?:\1|\.\.\.)\n"
)
# The parser's own rule for these takes quadratic time.
_CODE_OR_COMMENT = re.compile(r"(`++[^`]*+`++)|<!--(?:(?!<!--).)*?-->", re.DOTALL)
_INDENTS = ("    ", "\t")


def markdown_paragraphs(lines: Iterable[str]) -> Iterator[str]:
    """Split at blank lines and headings. Fenced code stays whole, and headings join the block after them."""
    pending: list[str] = []
    first_line = 1
    for section, tokens in _parsed_sections(_without_front_matter(map(str.rstrip, lines))):
        _require_closed(section, tokens, first_line)
        first_line += len(section)
        if (shown := _without_comments(section, tokens)) != section:
            section, tokens = shown, _parsed(shown)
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
    parser = MarkdownIt("commonmark").disable(["code", "html_block", "reference", "inline"])
    parser.block.ruler.before("heading", "comment", _comment, {"alt": ["paragraph", "blockquote"]})
    return parser


def _comment(state: StateBlock, line: int, end: int, silent: bool) -> bool:
    """Markdown's rule for blocks of HTML, for comments alone. An indented one may be a sample of code."""
    opens = state.src.startswith("<!--", state.bMarks[line] + state.tShift[line])
    return opens and state.sCount[line] - state.blkIndent < 4 and html_block(state, line, end, silent)


def _parsed(lines: list[str]) -> list[Token]:
    return _parser().parse("\n".join(lines) + "\n")


def _without_front_matter(lines: Iterator[str]) -> Iterator[str]:
    """Blank it, so that the other lines keep their numbers."""
    head = [*islice(lines, 1)]
    if head in (["---"], ["+++"]):
        head += islice(lines, _MOST_FRONT_MATTER_LINES)
        if found := _FRONT_MATTER.match("\n".join(head) + "\n"):
            count = found[0].count("\n")
            head[:count] = [""] * count
    return chain(head, lines)


def _require_closed(lines: list[str], tokens: list[Token], first_line: int) -> None:
    """Refuse a fence or a comment that is never closed, and so takes in the paragraphs after it."""
    for token in tokens:
        start, end = token.map or (0, 0)
        if token.type == "html_block" and "-->" not in token.content:
            raise BadFile(f"has a comment that is never closed (line {first_line + start}). End it with -->.")
        is_open = token.type == "fence" and token.content.count("\n") == end - start - 1
        if is_open and end == len(lines) and "\n\n" in token.content.strip():
            raise BadFile(
                f"has a code fence that is never closed (line {first_line + start}). End it with a line of "
                f"{token.markup[:3]}."
            )


def _without_comments(lines: list[str], tokens: list[Token]) -> list[str]:
    shown: list[str] = []
    done = 0
    for token in tokens:
        start, end = token.map or (0, 0)
        is_text = token.type == "inline" and start >= done and not lines[start].startswith(_INDENTS)
        if "<!--" in token.content and (is_text or token.type == "html_block"):
            text = _CODE_OR_COMMENT.sub(r"\1", "\n".join(lines[start:end]))
            shown += [*lines[done:start], *filter(None, map(str.rstrip, text.split("\n")))]
            done = end
    return shown + lines[done:]


def _parsed_sections(lines: Iterable[str]) -> Iterator[tuple[list[str], list[Token]]]:
    """Parse a long file in sections. Each ends between blocks, at a blank line before an unindented one."""
    section: list[str] = []
    size, enough = 0, _SECTION_CHARS
    for line in lines:
        if size > enough and not section[-1] and line[:1].strip():
            tokens = _parsed(section)
            if any(
                end == len(section) for _, end in (*_spans(tokens, "fence"), *_spans(tokens, "html_block"))
            ):
                enough = 2 * size
            else:
                yield section, tokens
                section, size, enough = [], 0, _SECTION_CHARS
        section.append(line)
        size += len(line) + 1
    yield section, _parsed(section)


def _blocks(lines: list[str], tokens: list[Token]) -> Iterator[tuple[str, bool]]:
    """Yield each block's text, and whether it is only a heading. A lone divider is dropped."""
    fenced = {number for start, end in _spans(tokens, "fence") for number in range(start, end)}
    headings = {
        (start, end)
        for start, end in _spans(tokens, "heading_open")
        # An indented "#" is a comment in code, and several lines above "---" are rarely meant as a heading.
        if not lines[start].startswith(_INDENTS) and end - start <= 2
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
