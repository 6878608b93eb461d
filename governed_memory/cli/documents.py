"""Output for programs: what `--json` prints."""

import json
from collections.abc import Mapping
from dataclasses import fields, is_dataclass
from datetime import datetime
from typing import Any

import click


def print_json(document: object) -> None:
    """ASCII only, so that it is as safe in a terminal as in a pipe."""
    click.echo(json.dumps(plain(document), indent=2))


def plain(value: object) -> Any:
    """Any of the library's results, as JSON's types."""
    if is_dataclass(value):
        return {field.name: plain(getattr(value, field.name)) for field in fields(value)}
    if isinstance(value, Mapping):
        return {str(key): plain(item) for key, item in value.items()}
    if isinstance(value, set | frozenset):
        return sorted(map(plain, value))
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    return value.isoformat() if isinstance(value, datetime) else value
