"""`audit`: read and check a tenant's chain."""

from __future__ import annotations

from collections.abc import Sequence
from datetime import UTC

import click

import governed_memory as gm
from governed_memory.cli.documents import plain, print_json
from governed_memory.cli.opening import open_admin
from governed_memory.cli.options import Settings, shared_options, with_settings
from governed_memory.cli.terminal import STYLES, Screen, counted

_COLUMNS = ("#", "Time (UTC)", "Operation", "Verdict", "Rule", "Actor", "Records", "Withheld")
_SHORT_PSEUDONYM = 8


@click.group()
@shared_options
def audit() -> None:
    """List or verify the tenant's audit chain."""


@audit.command("list")
@click.option("--last", metavar="N", type=click.IntRange(min=1), help="Only the newest N events.")
@click.option("--after", metavar="N", type=click.IntRange(min=0), default=0, help="Only those after event N.")
@with_settings
def list_events(settings: Settings, last: int | None, after: int) -> None:
    """List events, oldest first. People appear as pseudonyms."""
    with open_admin(settings) as admin:
        events = admin.events(after=after, last=last)
    if settings.as_json:
        print_json({"tenant": settings.tenant, "events": events})
    elif events:
        show_events(Screen(), events)
    else:
        Screen().say(f"The tenant {settings.tenant} has no events", f" after {after}." if after else ".")


@audit.command()
@with_settings
def verify(settings: Settings) -> None:
    """Check every hash and signature. Exits 1 if the chain is broken."""
    with open_admin(settings) as admin:
        result = admin.verify()
    if settings.as_json:
        print_json({"tenant": settings.tenant, **plain(result)})
    else:
        show_verification(Screen(), settings.tenant, result)
    if not result.ok:
        click.get_current_context().exit(1)


def show_events(screen: Screen, events: Sequence[gm.Event]) -> None:
    rows = [_COLUMNS, *map(_cells, events)]
    widths = [max(map(len, column)) + 1 for column in zip(*rows, strict=True)]
    widths[-1] = 0
    for row in rows:
        styles = ["bold" if row is _COLUMNS else STYLES.get(cell, "") for cell in row]
        screen.row(*zip(map(str.ljust, row, widths), styles, strict=True))


def show_verification(screen: Screen, tenant: str, result: gm.Verification) -> None:
    if not result.ok:
        screen.say((f"BROKEN at event {result.first_bad}", "bold red"), f" of the tenant {tenant}.")
        screen.say(f"{result.problem} {counted(result.events, 'event')} before it passed.")
    elif result.events:
        events = counted(result.events, "event")
        screen.say(("OK", "bold green"), f": the chain of the tenant {tenant} is intact ({events} verified).")
    else:
        screen.say(f"The tenant {tenant} has no events to verify. Is --tenant right?")


def _cells(event: gm.Event) -> tuple[str, ...]:
    return (
        str(event.seq),
        f"{event.time.astimezone(UTC):%Y-%m-%d %H:%M:%S}",
        str(event.operation),
        event.verdict.value,
        str(event.rule),
        str(event.actor)[:_SHORT_PSEUDONYM],
        str(len(event.records)),
        str(sum(event.body.get("withheld", {}).values())),
    )
