"""Reads the files to import, and refuses those that would be misread."""

from collections.abc import Callable, Iterable
from pathlib import Path

from governed_memory.cli.failures import CommandError
from governed_memory.cli.paragraphs import markdown_paragraphs, text_paragraphs
from governed_memory.limits import MAX_TEXT_CHARS

_SPLITTERS: dict[str, Callable[[str], list[str]]] = {
    **dict.fromkeys(("", ".txt", ".text"), text_paragraphs),
    **dict.fromkeys((".md", ".markdown"), markdown_paragraphs),
}


def read_all(paths: Iterable[Path]) -> dict[Path, list[str]]:
    """Each file's paragraphs. The error names every bad file, so that one rerun is enough."""
    paragraphs: dict[Path, list[str]] = {}
    problems = []
    for path in dict.fromkeys(paths):
        try:
            paragraphs[path] = _read(path)
        except CommandError as error:
            problems.append(str(error))
        except OSError as error:
            problems.append(f"{path} cannot be read: {error.strerror}. Check the path.")
    if problems:
        raise CommandError(" ".join([*problems, "Nothing was stored."]))
    return paragraphs


def _read(path: Path) -> list[str]:
    if path.is_dir():
        raise CommandError(f"{path} is a folder. Name the files in it, as in {path / '*.md'}.")
    split = _SPLITTERS.get(path.suffix.lower())
    if split is None:
        raise CommandError(f"{path}: {path.suffix} files are not supported. Convert it to .txt or .md.")
    if any("\ud800" <= character <= "\udfff" for character in str(path)):
        raise CommandError(f"{path} has a name that is not valid Unicode. Rename it.")
    paragraphs = split(_decoded(path))
    if not paragraphs:
        raise CommandError(f"{path} has no text. Leave it out.")
    if max(map(len, paragraphs)) > MAX_TEXT_CHARS:
        raise CommandError(
            f"{path} has a paragraph of over {MAX_TEXT_CHARS:,} characters. Split it with blank lines."
        )
    return paragraphs


def _decoded(path: Path) -> str:
    try:
        text = path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise CommandError(f"{path} is not UTF-8 text (line {line}). Save it as UTF-8.") from None
    if "\0" in text:
        raise CommandError(f"{path} holds NUL bytes, so it is UTF-16 or not text. Save it as UTF-8.")
    return text
