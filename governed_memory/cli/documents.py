"""Output for programs: what `--json` prints."""

import json

import click

from governed_memory import as_json


def print_json(document: object) -> None:
    """ASCII only, so that it is as safe in a terminal as in a pipe."""
    click.echo(json.dumps(as_json(document), indent=2))
