"""The options that every command takes, before or after its name."""

import os
from collections.abc import Callable
from dataclasses import dataclass
from functools import wraps
from typing import Any, Concatenate, ParamSpec, TypeVar

import click

P = ParamSpec("P")
Command = TypeVar("Command", bound=Callable[..., Any])

_GIVEN = "governed_memory.options"
_VARIABLES = {
    "location": "GOVERNED_MEMORY_LOCATION",
    "policy": "GOVERNED_MEMORY_POLICY",
    "tenant": "GOVERNED_MEMORY_TENANT",
    "chroma": "GOVERNED_MEMORY_CHROMA",
}
_OPTIONS: dict[tuple[str, str], dict[str, Any]] = {
    ("--memory", "location"): {
        "metavar": "LOCATION",
        "help": "A folder or a postgresql:// URL. Default: $GOVERNED_MEMORY_LOCATION, else ./memory.",
    },
    ("--policy", "policy"): {"metavar": "FILE", "help": "A TOML policy. Default: $GOVERNED_MEMORY_POLICY."},
    ("--embedder", "embedder"): {"metavar": "NAME", "help": "A sentence-transformers model."},
    ("--chroma", "chroma"): {"metavar": "URL", "help": "A Chroma server. Default: $GOVERNED_MEMORY_CHROMA."},
    ("--tenant", "tenant"): {"metavar": "NAME", "help": 'Default: $GOVERNED_MEMORY_TENANT, else "default".'},
    ("--user", "user"): {"metavar": "NAME", "help": "Who is calling."},
    ("--purpose", "purpose"): {"metavar": "NAME", "help": "Why they are calling."},
    ("--team", "teams"): {"metavar": "NAME", "multiple": True, "help": "A team they are in. Repeatable."},
    ("--agent", "agent"): {"metavar": "NAME", "help": "The agent they call through."},
    ("--role", "roles"): {"metavar": "NAME", "multiple": True, "help": "A role they have. Repeatable."},
    ("--json", "as_json"): {"is_flag": True, "help": "Print one JSON document."},
}


@dataclass(frozen=True)
class Settings:
    location: str = "./memory"
    policy: str | None = None
    embedder: str | None = None
    chroma: str | None = None
    tenant: str = "default"
    user: str | None = None
    purpose: str | None = None
    teams: tuple[str, ...] = ()
    agent: str | None = None
    roles: tuple[str, ...] = ()
    as_json: bool = False


def shared_options(command: Command) -> Command:
    """For a group: accept the options, on behalf of the command that follows."""
    for names, details in reversed(_OPTIONS.items()):
        command = click.option(*names, expose_value=False, callback=_remember, **details)(command)
    return command


def with_settings(command: Callable[Concatenate[Settings, P], None]) -> Callable[P, None]:
    """For a command: accept the options, and get them as the first argument."""

    @wraps(command)
    def run(*args: P.args, **kwargs: P.kwargs) -> None:
        # Not click's envvar=, which would let the environment beat an option given before the command.
        environment = {name: os.environ[key] for name, key in _VARIABLES.items() if os.environ.get(key)}
        given = click.get_current_context().meta.get(_GIVEN, {})
        command(Settings(**environment | given), *args, **kwargs)

    return shared_options(run)


def _remember(context: click.Context, option: click.Parameter, value: object) -> None:
    given = context.meta.setdefault(_GIVEN, {})
    if isinstance(value, tuple):
        given[option.name] = (*given.get(option.name, ()), *value)
    elif value is not None and value is not False:
        given[option.name] = value
