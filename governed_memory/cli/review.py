"""`review`: decide the changes and actions that are held."""

from __future__ import annotations

import json
from datetime import UTC, datetime

import click

import governed_memory as gm
from governed_memory.cli.documents import print_json
from governed_memory.cli.opening import open_admin
from governed_memory.cli.options import Settings, shared_options, with_settings
from governed_memory.cli.records import show_record
from governed_memory.cli.terminal import Screen
from governed_memory.types import ReviewStatus

# Spelled out, since --help must not load the library.
STATUSES = ("open", "approved", "spent", "rejected", "lapsed")


@click.group()
@shared_options
def review() -> None:
    """List, approve or reject held changes and actions."""


@review.command("list")
@click.option("--status", type=click.Choice(STATUSES), default="open", help="Default: open.")
@with_settings
def list_reviews(settings: Settings, status: str) -> None:
    """List reviews, oldest first: who asked, for what, and why it is held."""
    with open_admin(settings) as admin:
        reviews = admin.reviews(status)
    if settings.as_json:
        print_json({"tenant": settings.tenant, "reviews": reviews})
        return
    screen = Screen()
    for number, each in enumerate(reviews):
        if number:
            screen.blank()
        _show_review(screen, each)
    if not reviews:
        screen.say(f"The tenant {settings.tenant} has no {status} reviews.")


@review.command()
@click.argument("review_id", metavar="ID")
@with_settings
def approve(settings: Settings, review_id: str) -> None:
    """Carry out a held change, or let a held action run once."""
    with open_admin(settings) as admin:
        _report(settings, admin.approve(review_id))


@review.command()
@click.argument("review_id", metavar="ID")
@with_settings
def reject(settings: Settings, review_id: str) -> None:
    """Refuse a held change or action, for good."""
    with open_admin(settings) as admin:
        _report(settings, admin.reject(review_id))


def _report(settings: Settings, decided: gm.Review) -> None:
    if settings.as_json:
        print_json(decided)
        return
    screen = Screen()
    _show_review(screen, decided)
    if decided.action and decided.status is ReviewStatus.APPROVED:
        screen.say(
            "Nothing has run yet. The call goes through once, when the application retries or resumes."
        )


def _show_review(screen: Screen, shown: gm.Review) -> None:
    screen.say((f"Review {shown.id}", "bold cyan"), f"  {shown.kind}, {shown.status}")
    where = f" in conversation {shown.conversation}" if shown.conversation else ""
    fields = {
        "Who": f"{shown.user or 'someone since erased'}{where}",
        "When": f"{_time(shown.opened_at)}, event {shown.event}",
        "Why": f"{', '.join(shown.causes)}: {shown.reason}",
        "Action": shown.action and f"{shown.action} {json.dumps(shown.arguments, ensure_ascii=False)}",
        "Expires": shown.expires and _time(shown.expires),
    }
    for name, value in fields.items():
        if value:
            screen.field(name, value, width=9, indent=2)
    for name, record in (("Old", shown.target), ("New", shown.record)):
        if record:
            screen.say((name, "bold"), indent=2)
            show_record(screen, record, indent=4)


def _time(moment: datetime) -> str:
    return f"{moment.astimezone(UTC):%Y-%m-%d %H:%M:%S} UTC"
