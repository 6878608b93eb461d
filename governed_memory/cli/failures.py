"""Turns errors into one line on stderr and an exit code."""

import json
import logging
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import takewhile
from typing import Any, NoReturn

import click
from click.exceptions import NoArgsIsHelpError

from governed_memory import Decision, Denied, GovernedMemoryError, as_json
from governed_memory.cli.terminal import one_line, warn

_WANTS_JSON = "governed_memory.wants_json"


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
                _fail(ctx, "Denied", str(denied.decision), decision=as_json(denied.decision))
            except (GovernedMemoryError, CommandError) as error:
                _fail(ctx, type(error).__name__, str(error))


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
