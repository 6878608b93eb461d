"""`keys`: the API keys that `serve` and `mcp` accept."""

from __future__ import annotations

from dataclasses import replace
from datetime import UTC, timedelta

import click

from governed_memory.cli.documents import print_json
from governed_memory.cli.opening import open_admin
from governed_memory.cli.options import Settings, shared_options, with_settings
from governed_memory.cli.terminal import Screen
from governed_memory.types import ApiKey


@click.group()
@shared_options
def keys() -> None:
    """Create, list or revoke API keys."""


@click.option("--name", metavar="TEXT", help="What the key is for. Not a person's name.")
@click.option("--user", "key_users", metavar="NAME", multiple=True, help="A user it acts for. Repeatable.")
@click.option("--any-user", is_flag=True, help="It may act for every user of the tenant.")
@click.option("--purpose", "purposes", metavar="NAME", multiple=True, help='Repeatable; "*" is any.')
@click.option("--source", "sources", metavar="NAME", multiple=True, help="A source it may claim. Likewise.")
@click.option("--default-source", metavar="NAME", default="unguarded", help="Default: unguarded.")
@click.option("--independent", is_flag=True, help="Its writes may skip their conversation's label.")
@click.option("--include-untrusted", is_flag=True, help="Its reads may ask for untrusted records.")
@click.option("--days", type=click.IntRange(1, 36_500), metavar="N", help="Days until it expires.")
@with_settings
def _create(
    settings: Settings,
    name: str | None,
    key_users: tuple[str, ...],
    any_user: bool,
    purposes: tuple[str, ...],
    sources: tuple[str, ...],
    default_source: str,
    independent: bool,
    include_untrusted: bool,
    days: int | None,
) -> None:
    """Make a key, and show its secret once. Here --user, --role and the like describe the key."""
    users = key_users if settings.user is None else (settings.user, *key_users)
    if not (users or any_user or settings.roles):
        raise click.UsageError("The key could do nothing. Pass --user NAME, --any-user or --role NAME.")
    with open_admin(replace(settings, user=None, purpose=None, agent=None), create=True) as admin:
        key = admin.create_key(
            name,
            users=users,
            any_user=any_user,
            roles=settings.roles,
            teams=settings.teams,
            agent=settings.agent,
            purposes=purposes if settings.purpose is None else (settings.purpose, *purposes),
            sources=sources,
            default_source=default_source,
            independent=independent,
            include_untrusted=include_untrusted,
            expires=None if days is None else timedelta(days=days),
        )
    _report(settings, key)


# A key may have several users and purposes, so these two take the place of the shared options.
_create.__click_params__ = [  # type: ignore[attr-defined]
    option
    for option in _create.__click_params__  # type: ignore[attr-defined]
    if option.name not in ("user", "purpose")
]
keys.command("create")(_create)


@keys.command("list")
@with_settings
def list_keys(settings: Settings) -> None:
    """List the tenant's keys, oldest first, without their secrets."""
    with open_admin(settings) as admin:
        found = admin.keys()
    if settings.as_json:
        print_json({"tenant": settings.tenant, "keys": found})
        return
    screen = Screen()
    for number, key in enumerate(found):
        if number:
            screen.blank()
        _show_key(screen, key)
    if not found:
        screen.say(f"The tenant {settings.tenant} has no API keys.")


@keys.command()
@click.argument("key_id", metavar="ID")
@with_settings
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
        "Expires": key.expires and f"{key.expires.astimezone(UTC):%Y-%m-%d %H:%M:%S} UTC",
    }
    for name, value in fields.items():
        if value:
            screen.field(name, value, width=10, indent=2)
