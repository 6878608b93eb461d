"""`webhook`: where a tenant's reviews are announced."""

import threading
from contextlib import suppress

import click

from governed_memory import delivering_webhooks
from governed_memory.cli.options import (
    Settings,
    as_operator,
    open_admin,
    open_memory,
    open_or_start,
    operator,
    shared_options,
    using,
)
from governed_memory.cli.output import Screen, counted, print_json
from governed_memory.engine.webhooks import LOCAL_CONSOLE
from governed_memory.types import Webhook


@click.group()
@shared_options
def webhook() -> None:
    """Tell a URL when a review opens, is decided or lapses."""


@webhook.command("set")
@click.argument("url")
@click.option(
    "--console", metavar="URL", default=LOCAL_CONSOLE, help=f"For the links. Default: {LOCAL_CONSOLE}."
)
@as_operator()
def set_webhook(settings: Settings, url: str, console: str) -> None:
    """Send the tenant's messages to URL from now on, signed with a new secret."""
    with open_or_start(settings) as memory:
        _report(settings, memory.admin(operator(settings)).set_webhook(url, console=console))


@webhook.command()
@as_operator()
def show(settings: Settings) -> None:
    """Show the tenant's webhook, and how many messages wait."""
    with open_admin(settings) as admin:
        _report(settings, admin.webhook())


@webhook.command()
@as_operator()
def remove(settings: Settings) -> None:
    """Send no more, and drop the messages that wait."""
    with open_admin(settings) as admin:
        admin.remove_webhook()
    _report(settings, None)


@webhook.command()
@using("--memory")
def deliver(settings: Settings) -> None:
    """Send every tenant's messages until stopped. `serve` does this too."""
    with open_memory(settings) as memory, delivering_webhooks(memory), suppress(KeyboardInterrupt):
        click.echo("Delivering webhooks. Ctrl-C stops it.", err=True)
        threading.Event().wait()


def _report(settings: Settings, found: Webhook | None) -> None:
    if settings.as_json:
        print_json({"tenant": settings.tenant, "webhook": found})
        return
    screen = Screen()
    if found is None:
        screen.say(f"The tenant {settings.tenant} has no webhook.")
        return
    screen.fields(
        {"URL": found.url, "Console": found.console, "Waiting": counted(found.waiting, "message")}, width=9
    )
    if found.secret:
        screen.say("`serve` or `webhook deliver` sends them. Their secret is shown only now:")
        screen.row(found.secret)
