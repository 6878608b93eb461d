"""Output for programs: what `--json` prints."""

import json

import click

import governed_memory as gm


def print_json(document: object) -> None:
    """ASCII only, so that it is as safe in a terminal as in a pipe."""
    click.echo(json.dumps(gm.as_json(document), indent=2))
