"""`report`: what the gates stopped or would have stopped, and the policy that would change it."""

import re
from datetime import timedelta

import click

from governed_memory import as_json
from governed_memory.cli.documents import print_json
from governed_memory.cli.opening import open_admin
from governed_memory.cli.options import Settings, using
from governed_memory.cli.terminal import STYLES, Screen, counted
from governed_memory.types import Report, ReportFinding

_UNITS = {"m": "minutes", "h": "hours", "d": "days", "w": "weeks"}
_OUTCOMES = {"withhold": "withheld", "hold": "held", "deny": "denied"}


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
        _show(Screen(), settings.tenant, summary)


def _show(screen: Screen, tenant: str, summary: Report) -> None:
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
