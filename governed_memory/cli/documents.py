"""Output for programs: what `--json` prints."""

import io
import json
import sys

import click

from governed_memory import as_json
from governed_memory.cli.failures import CommandError
from governed_memory.ledger.files import make_private


def print_json(document: object) -> None:
    """ASCII only, so that it is as safe in a terminal as in a pipe."""
    click.echo(json.dumps(as_json(document), indent=2))


def make_stdout_private() -> None:
    """Call before printing personal data: a file that the shell made for `>` is readable by everyone."""
    try:
        make_private(sys.stdout.fileno())
    except io.UnsupportedOperation:
        return  # Not a file.
    except OSError as error:
        raise CommandError(
            f"Other users can read the output's file, and its mode cannot be changed: {error.strerror}. "
            "Write to a file of your own, or to a pipe."
        ) from error
