"""`keys`: the API keys that `serve` and `mcp` accept."""

from dataclasses import replace
from datetime import timedelta

import click

from governed_memory.cli.options import (
    Settings,
    all_given,
    as_operator,
    open_admin,
    open_or_start,
    operator,
    shared_options,
    using,
)
from governed_memory.cli.output import Screen, in_utc, print_json
from governed_memory.types import ApiKey

# Here the options that name a caller describe the key.
_GRANTS = {
    "--user": "A user that it acts for. Repeatable.",
    "--purpose": 'A purpose that it may call for; "*" is any. Repeatable.',
    "--team": "A team that its users are in. Repeatable.",
    "--agent": "The agent that it calls as.",
    "--role": "A role that it has, such as reviewer. Repeatable.",
}


@click.group()
@shared_options
def keys() -> None:
    """Create, list or revoke API keys."""


@keys.command()
@click.option("--name", metavar="TEXT", help="What the key is for. Not a person's name.")
@click.option("--any-user", is_flag=True, help="It may act for every user of the tenant.")
@click.option(
    "--source",
    "sources",
    metavar="NAME",
    multiple=True,
    help='A source that it may claim; "*" is any. Repeatable.',
)
@click.option(
    "--default-source",
    metavar="NAME",
    default="unguarded",
    help="For writes that claim none. Default: unguarded.",
)
@click.option("--independent", is_flag=True, help="Its writes may skip their conversation's label.")
@click.option("--include-untrusted", is_flag=True, help="Its reads may ask for untrusted records.")
@click.option(
    "--days", type=click.IntRange(1, 36_500), metavar="N", help="Days until it expires. Default: never."
)
@using("--memory", "--policy", "--tenant", *_GRANTS, helps=_GRANTS, several=("--user", "--purpose"))
def create(
    settings: Settings,
    name: str | None,
    any_user: bool,
    sources: tuple[str, ...],
    default_source: str,
    independent: bool,
    include_untrusted: bool,
    days: int | None,
) -> None:
    """Make a key, and show its secret once."""
    users = all_given("--user")
    if not (users or any_user or settings.roles):
        raise click.UsageError("The key could do nothing. Pass --user NAME, --any-user or --role NAME.")
    with open_or_start(settings) as memory:
        key = memory.admin(operator(replace(settings, agent=None))).create_key(
            name,
            users=users,
            any_user=any_user,
            roles=settings.roles,
            teams=settings.teams,
            agent=settings.agent,
            purposes=all_given("--purpose"),
            sources=sources,
            default_source=default_source,
            independent=independent,
            include_untrusted=include_untrusted,
            expires=None if days is None else timedelta(days=days),
        )
    _report(settings, key)


@keys.command("list")
@as_operator()
def list_keys(settings: Settings) -> None:
    """List the tenant's keys, oldest first, without their secrets."""
    with open_admin(settings) as admin:
        found = admin.keys()
    if settings.as_json:
        print_json({"tenant": settings.tenant, "keys": found})
    else:
        Screen().each(found, _show_key, otherwise=f"The tenant {settings.tenant} has no API keys.")


@keys.command()
@click.argument("key_id", metavar="ID")
@as_operator()
def revoke(settings: Settings, key_id: str) -> None:
    """Refuse a key from now on, in every process."""
    with open_admin(settings) as admin:
        _report(settings, admin.revoke_key(key_id))


def _report(settings: Settings, key: ApiKey) -> None:
    if settings.as_json:
        print_json(key)
        return
    screen = Screen()
    _show_key(screen, key)
    if key.secret:
        screen.blank()
        screen.say("Its secret is not stored, and is shown only now:")
        screen.row(key.secret)


def _show_key(screen: Screen, key: ApiKey) -> None:
    grant = key.grant
    screen.say((f"Key {key.id}", "bold cyan"), f"  {key.status}")
    fields = {
        "Name": key.name,
        "Tenant": grant.tenant,
        "Users": "any user" if grant.any_user else ", ".join(grant.users) or "no user",
        "Roles": ", ".join(grant.roles),
        "Teams": ", ".join(grant.teams),
        "Agent": grant.agent,
        "Purposes": ", ".join(grant.purposes),
        "Sources": ", ".join([f"{grant.default_source} (the default)", *grant.sources]),
        "Options": ", ".join(name for name in ("independent", "include_untrusted") if getattr(grant, name)),
        "Expires": in_utc(key.expires) if key.expires else None,
    }
    screen.fields(fields, width=10, indent=2)
