"""The options that commands share, and opening the memory, tenant and caller that they name."""

import os
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import closing, contextmanager
from dataclasses import dataclass, replace
from functools import wraps
from pathlib import Path
from typing import Any, Concatenate, ParamSpec, Protocol, TypeVar

import click
from opentelemetry.metrics import MeterProvider
from opentelemetry.trace import TracerProvider

from governed_memory import Admin, GovernedMemory, Policy, Principal, VaultKey, load_policy
from governed_memory.cli.embedders import load_embedder
from governed_memory.cli.output import CommandError, Screen, one_line, warn
from governed_memory.ledger.drivers import looks_like_url
from governed_memory.ledger.folder import KEY_FILE, LEDGER_FILE
from governed_memory.ledger.ledger import Ledger, look_for_ledger, remember_policy, remembered_policy
from governed_memory.memory import POLICY_VARIABLE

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
    "--embedder": (
        "embedder",
        "NAME",
        "A sentence-transformers model, MODULE:NAME or mem0:PROVIDER:MODEL, if not the default.",
    ),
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
    """Let a group accept the shared options, on behalf of the command that follows."""
    return _add_options(group, shown=(), helps={})


def using(*used: str, helps: Mapping[str, str] = {}, several: Collection[str] = ()) -> SettingsDecorator:
    """Pass these shared options to a command as its first argument. Any other is hidden, and warned of.

    Args:
        helps: What an option means here, if that needs saying.
        several: Options that may be repeated here. The command reads them with `all_given`.
    """

    def decorate(command: Callable[Concatenate[Settings, P], None]) -> Callable[P, None]:
        @wraps(command)
        def run(*args: P.args, **kwargs: P.kwargs) -> None:
            command(_settings(used, several), *args, **kwargs)

        return _add_options(run, shown=used, helps=helps)

    return decorate


def as_operator(*also: str) -> SettingsDecorator:
    """The shared options of a command whose `Admin` call is audited."""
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


def _add_options(command: Command, *, shown: Collection[str], helps: Mapping[str, str]) -> Command:
    kept: dict[str, Any] = {"expose_value": False, "callback": _collect}
    command = click.option("--json", is_flag=True, help="Print one JSON document.", **kept)(command)
    for option, (_, metavar, usual) in reversed(_OPTIONS.items()):
        help, hidden = helps.get(option, usual), option not in shown
        command = click.option(option, metavar=metavar, multiple=True, help=help, hidden=hidden, **kept)(
            command
        )
    return command


def _collect(context: click.Context, option: click.Parameter, given: tuple[str, ...] | bool) -> None:
    values = ("on",) * given if isinstance(given, bool) else given
    # As from a shell variable that is not set. A blank --memory would be the current folder.
    if not all(value.strip() for value in values):
        raise click.BadParameter("It is blank.")
    context.meta.setdefault(_GIVEN, {}).setdefault(option.opts[0], []).extend(values)


class _TemporaryPolicyMemory(GovernedMemory):
    """Runs under the policy that it is given, and leaves the memory's remembered one as it is."""

    def _remember_policy(self, policy: Policy) -> None:
        """Do nothing, or a draft that is tried out would be the application's policy at its next start."""


def open_memory(
    settings: Settings,
    *,
    create: bool = False,
    key: str | VaultKey | None = None,
    meters: MeterProvider | None = None,
    tracers: TracerProvider | None = None,
) -> GovernedMemory:
    """Open the memory, with --policy for this run alone. Without `create`, a missing one is an error."""
    if not create:
        require_memory(settings.location)
    # The library would read the variable even for a command that takes no policy.
    unused: dict[str, object] | None = {} if os.environ.get(POLICY_VARIABLE) else None
    return _TemporaryPolicyMemory(
        settings.location,
        policy=settings.policy or unused,
        embedder=load_embedder(settings.embedder),
        chroma=settings.chroma,
        key=key,
        meter_provider=meters,
        tracer_provider=tracers,
    )


def keep_policy(settings: Settings, *, replacing: bool = False) -> None:
    """Have the memory remember --policy, and say so. Call it only once the command has succeeded.

    Args:
        replacing: Do so even if it remembers another, as for a server, which is the application.
    """
    if settings.policy is None or settings.location == ":memory:":
        return
    canonical = load_policy(settings.policy).canonical.decode()
    with closing(Ledger(settings.location, None)) as ledger:
        if (replacing or remembered_policy(ledger) is None) and remember_policy(ledger, canonical):
            note = f"The memory now remembers {settings.policy}, for whatever opens it without a policy."
            click.echo(one_line(note), err=True)


@contextmanager
def open_tenant(settings: Settings) -> Iterator[GovernedMemory]:
    """Open the memory, and refuse a tenant with no events: a mistyped name must not begin a chain."""
    with open_memory(settings) as memory:
        require_tenant(memory.admin(operator(settings)), settings)
        warn_of_unused_policy(memory, settings)
        yield memory


@contextmanager
def open_admin(settings: Settings) -> Iterator[Admin]:
    with open_tenant(settings) as memory:
        yield memory.admin(operator(settings))


@contextmanager
def open_any_admin(settings: Settings) -> Iterator[Admin]:
    """Open an `Admin` for a tenant that may be new, or have a head that was tampered with."""
    principal = operator(settings)
    with open_memory(settings) as memory:
        yield memory.admin(principal)


@contextmanager
def open_or_start(settings: Settings) -> Iterator[GovernedMemory]:
    """Open or create the memory, and say what was new: a mistyped name would otherwise look like success."""
    principal, is_told = operator(settings), not settings.as_json and settings.location != ":memory:"
    is_new = is_told and not has_memory(settings.location)
    with open_memory(settings, create=True) as memory:
        is_new_tenant = is_told and not memory.admin(principal).head()["seq"]
        yield memory
    # Afterwards, so that a command that fails prints only its error.
    if is_new:
        Screen().say("Started a new memory, since there was none at that location.")
    elif is_new_tenant:
        Screen().say(f"Started the tenant {settings.tenant}, which this memory did not have.")


def caller(settings: Settings, *, default_user: str | None = None) -> Principal:
    user = default_user if settings.user is None else settings.user
    if user is None:
        raise click.UsageError("Nobody is named as the caller. Pass --user NAME.")
    return Principal(
        user,
        tenant=settings.tenant,
        agent=settings.agent,
        teams=settings.teams,
        roles=settings.roles,
        purpose=settings.purpose,
    )


def operator(settings: Settings) -> Principal:
    """The caller, with the role admin: whoever holds the master key can do anything with the memory."""
    return replace(caller(settings, default_user="operator"), roles=("admin",))


def warn_of_unused_policy(memory: GovernedMemory, settings: Settings) -> None:
    if settings.policy is not None and memory.policy.hash != memory.admin(operator(settings)).policy().hash:
        warn(f"{settings.policy} is not used: this tenant has a stored policy. `policy set` replaces it.")


def require_tenant(admin: Admin, settings: Settings) -> None:
    if not admin.head()["seq"]:
        raise CommandError(
            f"The tenant {settings.tenant} has no events: nothing was ever stored under that name. "
            "Check --tenant and --memory."
        )


def require_memory(location: str) -> None:
    if location == ":memory:":
        return
    if looks_like_url(location):
        location, found = look_for_ledger(location)
    else:
        found = _has_ledger_file(location)
    if not found:
        cure = "Name one with --memory, or create one with `import`."
        if _has_key_file(location):
            cure = "It has a master key, so if it held one, restore that from a backup."
        elif location == Settings.location and _has_ledger_file(mem0s := _mem0_default()):
            cure = f"The Mem0 shim's default location has one: pass --memory {mem0s}"
        raise CommandError(f"There is no memory at {location}. {cure}")


def _mem0_default() -> str:
    return str(Path(os.environ.get("MEM0_DIR") or "~/.mem0", "governed-memory"))


def has_memory(location: str) -> bool:
    try:
        require_memory(location)
    except CommandError:
        return False
    return True


def _has_key_file(folder: str) -> bool:
    # Path.exists raises for a folder that cannot be entered; opening the memory says why.
    return os.path.exists(Path(folder).expanduser() / KEY_FILE)  # noqa: PTH110


def _has_ledger_file(folder: str) -> bool:
    try:
        return (Path(folder).expanduser() / LEDGER_FILE).stat().st_size > 0
    except (FileNotFoundError, NotADirectoryError):
        return False
    except OSError as error:
        raise CommandError(f"The memory at {folder} cannot be opened: {error.strerror}.") from error
