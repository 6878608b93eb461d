"""What commands print: text for people, JSON for programs, and errors. Stored text is always escaped."""

import io
import json
import logging
import sys
import unicodedata
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from datetime import UTC, datetime
from functools import partial
from itertools import takewhile, zip_longest
from typing import Any, NoReturn, TypeVar

import click
from click.exceptions import NoArgsIsHelpError
from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TimeRemainingColumn
from rich.text import Text

from governed_memory import Decision, Denied, GovernedMemoryError, as_json
from governed_memory.ledger.folder import make_private

Part = str | tuple[str, str]
Item = TypeVar("Item")
STYLES = {
    **dict.fromkeys(("trusted", "allow"), "green"),
    **dict.fromkeys(("unverified", "withhold", "hold"), "yellow"),
    **dict.fromkeys(("untrusted", "deny"), "red"),
}
_UNPRINTABLE = frozenset({"Cc", "Cf", "Cs", "Zl", "Zp"})
# Emoji, Persian and Indic scripts need the two joiners.
_HARMLESS = frozenset("\u200c\u200d")
_WIDEST = 100
_WIDEST_PAIR = 80
_WANTS_JSON = "governed_memory.wants_json"


def one_line(text: str) -> str:
    """Spell out control, escape, bidi and invisible characters."""
    return "".join(
        ascii(character)[1:-1]
        if unicodedata.category(character) in _UNPRINTABLE and character not in _HARMLESS
        else character
        for character in text
    )


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def in_utc(moment: datetime) -> str:
    return f"{moment.astimezone(UTC):%Y-%m-%d %H:%M:%S} UTC"


def styled(word: str) -> Part:
    """A trust level or a verdict, in its colour."""
    return str(word), STYLES.get(word, "")


def warn(message: str) -> None:
    click.echo(f"Warning: {one_line(message)}", err=True)


@contextmanager
def progress_bar(doing: str, total: int | None, unit: str) -> Iterator[Callable[[int], None]]:
    """Show a progress bar, and yield the function that advances it."""
    with _progress(doing, unit) as progress:
        yield partial(progress.advance, progress.add_task(doing, total=total))


@contextmanager
def progress_callback(doing: str, unit: str) -> Iterator[Callable[[int, int], None]]:
    """A bar for the library's `progress=`, which appears once the total is known."""
    with _progress(doing, unit) as progress:
        task = progress.add_task(doing, visible=False)
        yield lambda done, total: progress.update(task, completed=done, total=total, visible=True)


@contextmanager
def _progress(doing: str, unit: str) -> Iterator[Progress]:
    """A bar on stderr, drawn only if that is a terminal."""
    console = Console(stderr=True)
    columns = (doing, BarColumn(), MofNCompleteColumn(), unit, TimeRemainingColumn())
    progress = Progress(*columns, console=console, transient=True)
    # Not disable=, with which rich 14.0 still prints a blank line.
    with progress if console.is_terminal else nullcontext():
        yield progress


class Screen:
    """Standard output. A part is a string, or a string and its rich style."""

    def __init__(self) -> None:
        self._console = Console(markup=False, highlight=False, emoji=False)

    def say(self, *parts: Part, indent: int = 0) -> None:
        """One paragraph, wrapped at words."""
        self._wrapped(self._text(parts), Text(" " * indent))

    def row(self, *parts: Part) -> None:
        """One line that is never wrapped, for grep and for copying."""
        self._console.print(self._text(parts), soft_wrap=True)

    def quote(self, text: str, *, indent: int = 0) -> None:
        """Stored text, behind a bar so that none of its lines can pass for ours."""
        for line in text.split("\n"):
            self._wrapped(self._text((line.expandtabs(4),)), Text.assemble(" " * indent, ("| ", "dim")))

    def field(self, name: str, *parts: Part, width: int, indent: int = 0) -> None:
        """A name, with its value wrapped in a column beside it."""
        first = self._text((" " * indent, (f"{name} ".ljust(width), "bold")))
        self._wrapped(self._text(parts), Text(" " * (indent + width)), first)

    def fields(self, values: Mapping[str, str | None], *, width: int, indent: int = 0) -> None:
        """Print each field that has a value."""
        for name, value in values.items():
            if value:
                self.field(name, value, width=width, indent=indent)

    def each(self, items: Sequence[Item], show: Callable[["Screen", Item], None], *, otherwise: str) -> None:
        """Show the items with a blank line between them, or say `otherwise` if there are none."""
        for number, item in enumerate(items):
            if number:
                self.blank()
            show(self, item)
        if not items:
            self.say(otherwise)

    def beside(self, left: Part, right: Part) -> None:
        """Two columns, each wrapped on its own."""
        gutter = Text.assemble((" | ", "dim"))
        room = max((min(self._console.width, _WIDEST_PAIR) - gutter.cell_len) // 2, 10)
        columns = [self._text((part,)).wrap(self._console, room, overflow="fold") for part in (left, right)]
        for first, second in zip_longest(*columns, fillvalue=Text()):
            whole = first + " " * (room - first.cell_len) + gutter + second
            whole.rstrip()
            self._console.print(whole, soft_wrap=True)

    def heading(self, title: str) -> None:
        self.blank()
        self.say((title, "bold cyan"))
        self.say(("-" * len(title), "cyan"))

    def blank(self) -> None:
        self._console.print()

    def _text(self, parts: tuple[Part, ...]) -> Text:
        text, encoding = Text(), self._console.encoding
        for part in parts:
            words, style = (part, "") if isinstance(part, str) else part
            text.append(one_line(words).encode(encoding, "backslashreplace").decode(encoding), style)
        return text

    def _wrapped(self, text: Text, margin: Text, first_margin: Text | None = None) -> None:
        room = max(min(self._console.width, _WIDEST) - margin.cell_len, 20)
        for number, line in enumerate(text.wrap(self._console, room, overflow="fold")):
            whole = (first_margin if first_margin and number == 0 else margin) + line
            whole.rstrip()
            self._console.print(whole, soft_wrap=True)


class CommandError(Exception):
    """The command cannot go on. The message names the cause and the cure."""


class ReportingGroup(click.Group):
    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        # Parsing may fail before it gets as far as --json.
        ctx.meta[_WANTS_JSON] = "--json" in takewhile(lambda argument: argument != "--", args)
        with _usage_errors_reported(ctx):
            return super().parse_args(ctx, args)

    def invoke(self, ctx: click.Context) -> Any:
        with _usage_errors_reported(ctx), _library_warnings_shown():
            try:
                return super().invoke(ctx)
            except Denied as denied:
                _fail(ctx, "Denied", _noted(ctx, denied.decision, denied), decision=as_json(denied.decision))
            except (GovernedMemoryError, CommandError) as error:
                _fail(ctx, type(error).__name__, _noted(ctx, error, error))
            except KeyboardInterrupt as interrupt:
                if not hasattr(interrupt, "__notes__"):
                    raise
                _fail(ctx, "Interrupted", _noted(ctx, "Interrupted.", interrupt))


def _noted(context: click.Context, message: object, error: BaseException) -> str:
    """The message, and then how far an import had come. Other commands' notes are a framework's."""
    notes = getattr(error, "__notes__", ()) if context.invoked_subcommand == "import" else ()
    return " ".join([str(message), *notes])


@contextmanager
def _usage_errors_reported(context: click.Context) -> Iterator[None]:
    try:
        yield
    except click.UsageError as error:
        if not context.meta[_WANTS_JSON]:
            raise
        message = "Missing command." if isinstance(error, NoArgsIsHelpError) else error.format_message()
        # One kind, whichever of its classes click raised.
        _fail(context, "UsageError", message, exit_code=error.exit_code)


def _fail(
    context: click.Context, kind: str, message: str, *, exit_code: int = 1, **details: object
) -> NoReturn:
    if context.meta[_WANTS_JSON]:
        click.echo(json.dumps({"error": kind, "message": message, **details}), err=True)
    else:
        click.echo(f"Error: {one_line(message)}", err=True)
    context.exit(exit_code)


class _Warnings(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        # Each command reports its decisions itself.
        if not any(isinstance(argument, Decision) for argument in record.args or ()):
            warn(record.getMessage())


@contextmanager
def _library_warnings_shown() -> Iterator[None]:
    logger, handler = logging.getLogger("governed_memory"), _Warnings(logging.WARNING)
    logger.addHandler(handler)
    try:
        yield
    finally:
        logger.removeHandler(handler)


def print_json(document: object) -> None:
    """Print JSON in ASCII, so that it is as safe in a terminal as in a pipe."""
    click.echo(json.dumps(as_json(document), indent=2))


def make_stdout_private() -> None:
    """Make a redirected stdout private before printing personal data, since the shell's `>` does not."""
    try:
        make_private(sys.stdout.fileno())
    except io.UnsupportedOperation:
        return  # Not a file.
    except OSError as error:
        raise CommandError(
            f"Other users can read the output's file, and its mode cannot be changed: {error.strerror}. "
            "Write to a file of your own, or to a pipe."
        ) from error
