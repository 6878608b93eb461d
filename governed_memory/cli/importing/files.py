"""Files as records. Each file is read twice, to check it and to store it, and is never held whole."""

import re
import shutil
import tempfile
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from governed_memory.cli.importing.markdown import markdown_paragraphs, without_headings
from governed_memory.cli.importing.rows import SUFFIXES, Fields, folded, is_filled, rows, text_fields
from governed_memory.cli.importing.text import BadFile, Lines, open_lines, text_paragraphs, unreadable
from governed_memory.cli.output import CommandError
from governed_memory.errors import InvalidInput
from governed_memory.importing import Incoming, IncomingFile, IncomingRecord, Problem, read_time
from governed_memory.kernel.policy_sections import spelling
from governed_memory.limits import MAX_TEXT_CHARS

_SPLITTERS = {
    **dict.fromkeys(("", ".txt", ".text"), text_paragraphs),
    **dict.fromkeys((".md", ".markdown"), markdown_paragraphs),
}
_OWNER_FIELDS = ("user", "userid", "username", "owner", "ownerid")


@dataclass(frozen=True, kw_only=True)
class Request:
    """The command's options. `user` owns whatever has no field for an owner, and no `purposes` means any."""

    source: str
    audience: str
    purposes: tuple[str, ...]
    dry_run: bool
    restore: bool
    user: str | None
    text_field: str | None
    user_field: str | None
    user_namespaces: tuple[str, ...]
    namespace: tuple[str, ...]
    collection: str | None
    encoding: str | None
    date_format: str | None


def is_prose(path: Path) -> bool:
    return path.suffix.lower() in _SPLITTERS


@dataclass
class File:
    """A file to import. `content` is where to read it: `path` itself, or a copy of what a pipe gave."""

    path: Path
    content: Path
    request: Request
    count: int = 0

    def incoming(self) -> Iterable[Incoming]:
        """Return what `import_items` takes. A pipe's name identifies no document, so it replaces nothing."""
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
                body=without_headings(text),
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
    """Read each file through once, and raise one error that names every bad one."""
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


def other_owners_field(user: str, fields: Mapping[str, Any]) -> str | None:
    """Return the name of a field that gives the item to someone other than `user`, if there is one."""
    for name, value in fields.items():
        if spelling(name) in _OWNER_FIELDS and is_filled(value) and str(value).strip() != user:
            return name
    return None


def as_record(row: dict[str, Any], request: Request, *, where: str, ref: str, origin: str) -> IncomingRecord:
    """Make a record from a row's text, id, owner and date. Its other fields become metadata."""
    fields = Fields(row)
    write = {
        "text": fields.take_text(text_fields(request.text_field)),
        "key": fields.take_name("id"),
        "created_at": _time(fields.take("created_at"), request.date_format),
        "ref": ref,
        "audience": request.audience,
        "namespace": request.namespace,
    }
    user = _owner(fields, request)
    write["metadata"] = {name: value for name, value in fields.rest.items() if value is not None}
    return IncomingRecord(where=where, user=user, write=write, origin=origin)


def _owner(fields: Fields, request: Request) -> str | None:
    field, is_needed = folded(request.user_field or "user"), request.audience == "user"
    # A blank where others have a name is no reason to give the row to --user.
    is_named = field in fields or bool(request.user_field)
    user = fields.take_name(field) if is_named else request.user
    if is_needed and user is None:
        cure = "" if is_named else " Name one with --user or --user-field."
        raise InvalidInput(f"It has no owner, since it has nothing under {field}.{cure}")
    if is_needed and user and not is_named and (other := other_owners_field(user, fields.rest)):
        raise InvalidInput(
            f"Its field {folded(other)} seems to name an owner who is not --user. "
            "Give --user-field instead, or rename the field if it names no owner."
        )
    return user


def _time(value: object, date_format: str | None) -> datetime | None:
    # In JSON, a date such as 20260301 is often a number.
    if date_format and is_filled(value):
        try:
            moment = datetime.strptime(str(value).strip(), date_format)  # noqa: DTZ007
        except (ValueError, re.error):
            raise InvalidInput("created_at does not fit --date-format, which looks like %d/%m/%Y.") from None
        return moment if moment.tzinfo else moment.replace(tzinfo=UTC)
    try:
        return read_time(value, "created_at")
    except InvalidInput as error:
        raise InvalidInput(f"{error} Name any other form, as in --date-format %d/%m/%Y.") from None
