"""The options that every command accepts, before or after its name."""

import os
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from functools import wraps
from typing import Any, Concatenate, ParamSpec, Protocol, TypeVar

import click

from governed_memory.cli.terminal import warn

P = ParamSpec("P")
Command = TypeVar("Command", bound=Callable[..., Any])

# Each option's field in `Settings`, its metavar and its help.
_OPTIONS = {
    "--memory": (
        "location",
        "LOCATION",
        "A folder or a postgresql:// URL. Default: $GOVERNED_MEMORY_LOCATION, else ./memory.",
    ),
    "--policy": (
        "policy",
        "FILE",
        "A TOML policy. Default: $GOVERNED_MEMORY_POLICY, else the remembered one.",
    ),
    "--embedder": ("embedder", "NAME", "The application's sentence-transformers model, if not the default."),
    "--chroma": ("chroma", "URL", "The application's Chroma server. Default: $GOVERNED_MEMORY_CHROMA."),
    "--tenant": ("tenant", "NAME", 'The tenant. Default: $GOVERNED_MEMORY_TENANT, else "default".'),
    "--user": ("user", "NAME", "Who is calling."),
    "--purpose": ("purpose", "NAME", "Why they are calling."),
    "--team": ("teams", "NAME", "A team they are in. Repeatable."),
    "--agent": ("agent", "NAME", "The agent they call through."),
    "--role": ("roles", "NAME", "A role they have. Repeatable."),
}
_REPEATABLE = ("--team", "--role")
_IN_ENVIRONMENT = ("location", "policy", "tenant", "chroma")
_GIVEN = "governed_memory.options"
_OPERATORS_HELP = {
    "--user": "Your name, for the audit chain. It selects nothing. Default: operator.",
    "--purpose": "Your purpose, for the audit chain. It selects nothing.",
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


class SettingsDecorator(Protocol):
    def __call__(self, command: Callable[Concatenate[Settings, P], None], /) -> Callable[P, None]: ...


def shared_options(group: Command) -> Command:
    """For a group: accept the options, on behalf of the command that follows."""
    return _accepting(group, shown=(), helps={})


def using(*used: str, helps: Mapping[str, str] = {}, several: Collection[str] = ()) -> SettingsDecorator:
    """For a command: get the options as the first argument. Any other is hidden, and earns a warning.

    Args:
        helps: What an option means here, if that needs saying.
        several: Options that may be repeated here. The command reads them with `all_given`.
    """

    def decorate(command: Callable[Concatenate[Settings, P], None]) -> Callable[P, None]:
        @wraps(command)
        def run(*args: P.args, **kwargs: P.kwargs) -> None:
            command(_settings(used, several), *args, **kwargs)

        return _accepting(run, shown=used, helps=helps)

    return decorate


def as_operator(*also: str) -> SettingsDecorator:
    """For a command whose `Admin` call is audited."""
    return using("--memory", "--policy", "--tenant", "--user", "--purpose", *also, helps=_OPERATORS_HELP)


with_settings = using(*_OPTIONS)


def all_given(option: str) -> tuple[str, ...]:
    return tuple(dict.fromkeys(click.get_current_context().meta.get(_GIVEN, {}).get(option, ())))


def _settings(used: Collection[str], several: Collection[str]) -> Settings:
    fields: dict[str, Any] = {}
    for option, (name, _, _) in _OPTIONS.items():
        values = all_given(option)
        if option not in used:
            if values:
                warn(f"{option} has no effect on this command.")
        elif option in _REPEATABLE:
            fields[name] = values
        elif option not in several:
            if len(values) > 1:
                raise click.UsageError(f"{option} is given more than once, with different values.")
            if value := values[0] if values else _from_environment(name):
                fields[name] = value
    return Settings(**fields, as_json=bool(all_given("--json")))


def _from_environment(name: str) -> str | None:
    # Not click's envvar=, which would let the environment beat an option given before the command.
    return os.environ.get(f"GOVERNED_MEMORY_{name.upper()}") if name in _IN_ENVIRONMENT else None


def _accepting(command: Command, *, shown: Collection[str], helps: Mapping[str, str]) -> Command:
    kept: dict[str, Any] = {"expose_value": False, "callback": _remember}
    command = click.option("--json", is_flag=True, help="Print one JSON document.", **kept)(command)
    for option, (_, metavar, usual) in reversed(_OPTIONS.items()):
        help, hidden = helps.get(option, usual), option not in shown
        command = click.option(option, metavar=metavar, multiple=True, help=help, hidden=hidden, **kept)(
            command
        )
    return command


def _remember(context: click.Context, option: click.Parameter, given: tuple[str, ...] | bool) -> None:
    values = ("on",) * given if isinstance(given, bool) else given
    # As from a shell variable that is not set. A blank --memory would be the current folder.
    if not all(value.strip() for value in values):
        raise click.BadParameter("It is blank.")
    context.meta.setdefault(_GIVEN, {}).setdefault(option.opts[0], []).extend(values)
