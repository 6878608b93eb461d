"""The files to import. Each is read twice, to check it and to store it, and is never held whole."""

import shutil
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

from governed_memory.cli.failures import CommandError
from governed_memory.cli.importing.fields import as_record
from governed_memory.cli.importing.request import Request
from governed_memory.cli.reading.fields import text_fields
from governed_memory.cli.reading.lines import BadFile, Lines, open_lines, unreadable
from governed_memory.cli.reading.paragraphs import markdown_paragraphs, text_paragraphs
from governed_memory.cli.reading.tables import SUFFIXES, rows
from governed_memory.errors import InvalidInput
from governed_memory.importing import Incoming, IncomingFile, IncomingRecord, Problem
from governed_memory.limits import MAX_TEXT_CHARS

_SPLITTERS = {
    **dict.fromkeys(("", ".txt", ".text"), text_paragraphs),
    **dict.fromkeys((".md", ".markdown"), markdown_paragraphs),
}


def is_prose(path: Path) -> bool:
    return path.suffix.lower() in _SPLITTERS


@dataclass
class File:
    """`content` is `path`, or a copy of what a pipe gave."""

    path: Path
    content: Path
    request: Request
    count: int = 0

    def incoming(self) -> Iterable[Incoming]:
        """A pipe's name does not say which document it carries, so it replaces nothing."""
        if self.content != self.path:
            return self.items()
        file = IncomingFile(
            origin=str(self.path.resolve()),
            ref=self.path.as_posix(),
            user=self.request.user,
            audience=self.request.audience,
            namespace=self.request.namespace,
            items=self.items(),
        )
        return [file]

    def items(self) -> Iterator[IncomingRecord | Problem]:
        with open_lines(self.path, self.request.encoding, content=self.content) as lines:
            yield from self._paragraphs(lines) if is_prose(self.path) else self._records(lines)

    def _paragraphs(self, lines: Lines) -> Iterator[IncomingRecord]:
        request, ref = self.request, self.path.as_posix()
        for number, text in enumerate(_SPLITTERS[self.path.suffix.lower()](lines), start=1):
            lines.done()
            if len(text) > MAX_TEXT_CHARS:
                raise BadFile(
                    f"has a paragraph of over {MAX_TEXT_CHARS:,} characters. Split it with blank lines."
                )
            write = {"text": text, "ref": ref, "audience": request.audience, "namespace": request.namespace}
            yield IncomingRecord(
                where=f"{self.path}, paragraph {number}",
                user=request.user,
                write=write,
                origin=ref,
                returns=True,
            )

    def _records(self, lines: Lines) -> Iterator[IncomingRecord | Problem]:
        ref, origin = self.path.as_posix(), f"file {self.path.resolve()}"
        for place, row in rows(lines, self.path.suffix.lower(), text_fields(self.request.text_field)):
            where = f"{self.path}, {place}"
            if isinstance(row, str):
                yield Problem(where, row)
                continue
            try:
                yield as_record(row, self.request, where=where, ref=ref, origin=origin)
            except InvalidInput as error:
                yield Problem(where, str(error))


def checked_files(paths: Iterable[Path], request: Request, cleanup: ExitStack) -> list[File]:
    """The error names every bad file, so that one rerun is enough."""
    files, problems = [], []
    for path in dict.fromkeys(paths):
        try:
            files.append(_checked(path, request, cleanup))
        except CommandError as error:
            problems.append(str(error))
        except OSError as error:
            problems.append(str(unreadable(path, error)))
    if problems:
        raise CommandError(" ".join([*problems, "Nothing was stored."]))
    return files


def _checked(path: Path, request: Request, cleanup: ExitStack) -> File:
    if path.is_dir():
        raise CommandError(
            f"{path} is a folder. Name the files in it, as in {path / '*.md'}, "
            "or its kind of store with --from."
        )
    if path.suffix.lower() not in (*_SPLITTERS, *SUFFIXES):
        raise CommandError(
            f"{path}: {path.suffix} files are not supported. Convert it to .txt, .md, .csv, .json or .jsonl, "
            "or name its kind of store with --from."
        )
    if any("\ud800" <= character <= "\udfff" for character in str(path)):
        raise CommandError(f"{path} has a name that is not valid Unicode. Rename it.")
    file = File(path, path if path.is_file() else _spooled(path, cleanup), request)
    file.count = sum(1 for _ in file.items())
    if not file.count:
        raise CommandError(f"{path} has no text. Leave it out.")
    return file


def _spooled(pipe: Path, cleanup: ExitStack) -> Path:
    copy = Path(cleanup.enter_context(tempfile.TemporaryDirectory())) / "copy"
    with pipe.open("rb") as source, copy.open("wb") as target:
        shutil.copyfileobj(source, target)
    return copy
