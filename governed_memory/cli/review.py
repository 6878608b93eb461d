"""`review`: decide the changes and actions that are held."""

import json

import click

from governed_memory import Review
from governed_memory.cli.documents import print_json
from governed_memory.cli.opening import open_admin
from governed_memory.cli.options import Settings, as_operator, shared_options
from governed_memory.cli.records import show_record
from governed_memory.cli.terminal import Screen, in_utc
from governed_memory.types import ReviewStatus


@click.group()
@shared_options
def review() -> None:
    """List, approve or reject held changes and actions."""


@review.command("list", short_help="List reviews: who asked, for what, and why it is held.")
@click.option(
    "--status",
    type=click.Choice([status.value for status in ReviewStatus]),
    default="open",
    help="Default: open.",
)
@as_operator()
def list_reviews(settings: Settings, status: str) -> None:
    """List reviews, oldest first: who asked, for what, and why it is held."""
    with open_admin(settings) as admin:
        reviews = admin.reviews(status)
    if settings.as_json:
        print_json({"tenant": settings.tenant, "reviews": reviews})
    else:
        Screen().each(
            reviews, _show_review, otherwise=f"The tenant {settings.tenant} has no {status} reviews."
        )


@review.command()
@click.argument("review_id", metavar="ID")
@as_operator("--chroma")
def approve(settings: Settings, review_id: str) -> None:
    """Carry out a held change, or let a held action run once."""
    with open_admin(settings) as admin:
        _report(settings, admin.approve(review_id))


@review.command()
@click.argument("review_id", metavar="ID")
@as_operator()
def reject(settings: Settings, review_id: str) -> None:
    """Refuse a held change or action, for good."""
    with open_admin(settings) as admin:
        _report(settings, admin.reject(review_id))


def _report(settings: Settings, decided: Review) -> None:
    if settings.as_json:
        print_json(decided)
        return
    screen = Screen()
    _show_review(screen, decided)
    if decided.action and decided.status is ReviewStatus.APPROVED:
        screen.say(
            "Nothing has run yet. The call goes through once, when the application retries or resumes."
        )


def _show_review(screen: Screen, shown: Review) -> None:
    screen.say((f"Review {shown.id}", "bold cyan"), f"  {shown.kind}, {shown.status}")
    where = f" in conversation {shown.conversation}" if shown.conversation else ""
    fields = {
        "Who": f"{shown.user or 'someone since erased'}{where}",
        "When": f"{in_utc(shown.opened_at)}, event {shown.event}",
        "Why": f"{', '.join(shown.causes)}: {shown.reason}",
        "Action": shown.action and f"{shown.action} {json.dumps(shown.arguments, ensure_ascii=False)}",
        "Expires": in_utc(shown.expires) if shown.expires else None,
    }
    screen.fields(fields, width=9, indent=2)
    for name, record in (("Old", shown.target), ("New", shown.record)):
        if record:
            screen.say((name, "bold"), indent=2)
            show_record(screen, record, indent=4)
