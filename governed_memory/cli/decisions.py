"""Commands on what the gates decided: `review`, `explain` and `report`."""

import json
import re
from datetime import timedelta

import click

from governed_memory import Review, as_json
from governed_memory.cli.options import Settings, as_operator, open_admin, shared_options, using
from governed_memory.cli.output import STYLES, Screen, counted, in_utc, print_json
from governed_memory.cli.records import show_record
from governed_memory.types import Explanation, Report, ReportFinding, ReviewStatus

_UNITS = {"m": "minutes", "h": "hours", "d": "days", "w": "weeks"}
_OUTCOMES = {"withhold": "withheld", "hold": "held", "deny": "denied"}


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
        _report_review(settings, admin.approve(review_id))


@review.command()
@click.argument("review_id", metavar="ID")
@as_operator()
def reject(settings: Settings, review_id: str) -> None:
    """Refuse a held change or action, for good."""
    with open_admin(settings) as admin:
        _report_review(settings, admin.reject(review_id))


def _report_review(settings: Settings, decided: Review) -> None:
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


@click.command(short_help="Say why a decision fell as it did.")
@click.argument("event", type=click.IntRange(min=1))
@as_operator()
def explain(settings: Settings, event: int) -> None:
    """Trace the decision numbered EVENT in `audit list` back to the tool call or record behind it."""
    with open_admin(settings) as admin:
        explanation = admin.explain(event)
    if settings.as_json:
        print_json(explanation)
    else:
        show_explanation(Screen(), explanation)


def show_explanation(screen: Screen, explanation: Explanation) -> None:
    screen.say(explanation.summary)
    for trail in explanation.trails:
        screen.blank()
        for number, step in enumerate(trail):
            screen.field("  <-" if number else "Trail", step, width=8)
    for reading in explanation.read:
        screen.blank()
        screen.say(str(reading))
        if reading.record:
            screen.quote(reading.record.text, indent=2)
    if explanation.remedy:
        screen.blank()
        screen.field("Remedy", explanation.remedy, width=8)


@click.command("report", short_help="Sum up what was, or would have been, stopped.")
@click.option("--since", metavar="WHEN", help="A time such as 2026-03-01, or an age such as 30m, 12h or 7d.")
@using("--memory", "--policy", "--tenant")
def report(settings: Settings, since: str | None) -> None:
    """Sum up what was withheld, held or denied, or would have been but for monitor mode.

    The suggested lines build on the policy in force, or on a draft given as --policy.
    """
    age = re.fullmatch(r"(\d{1,6})([mhdw])", since or "")
    with open_admin(settings) as admin:
        summary = admin.report(since=timedelta(**{_UNITS[age[2]]: int(age[1])}) if age else since)
    if settings.as_json:
        print_json({"tenant": settings.tenant, **as_json(summary)})
    else:
        _show_report(Screen(), settings.tenant, summary)


def _show_report(screen: Screen, tenant: str, summary: Report) -> None:
    period = f" since {summary.since:%Y-%m-%d %H:%M %Z}" if summary.since else ""
    screen.say(f"The tenant {tenant} has {counted(summary.events, 'event')}{period}.")
    if summary.trimmed:
        screen.say(f"The first {counted(summary.trimmed, 'event')} had been trimmed, and are left out.")
    if summary.events and not summary.findings:
        screen.say("Nothing was withheld, held or denied, and nothing would have been.")
    for enforced, title in ((False, "Would have been stopped, but for monitor mode"), (True, "Stopped")):
        findings = [finding for finding in summary.findings if finding.enforced is enforced]
        if findings:
            screen.heading(title)
        for finding in findings:
            _show_finding(screen, finding)
    if summary.policy_lines:
        screen.heading("Policy that would let it pass")
        screen.say("Take only the lines you agree with. Each replaces the same key of your policy.")
        screen.blank()
        for line in summary.policy_lines.splitlines():
            screen.row((line, "dim" if line.startswith("#") else ""))


def _show_finding(screen: Screen, finding: ReportFinding) -> None:
    what = counted(finding.calls, "call") + f" to {finding.tool or finding.operation}"
    if finding.records:
        noun = "text" if finding.operation == "screen" else "record"
        what = f"at least {counted(finding.records, noun)}, in {what}"
    outcome = (_OUTCOMES[finding.verdict], STYLES[finding.verdict])
    screen.say((finding.rule, "bold"), " ", outcome, f": {what}")
    if finding.origins:
        screen.field("From", ", ".join(finding.origins), width=8, indent=2)
    screen.field("Latest", f"event {finding.last_event}", width=8, indent=2)
    if finding.advice:
        screen.field("Advice", finding.advice, width=8, indent=2)
