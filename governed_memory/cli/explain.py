"""`explain`: why one decision fell as it did."""

import click

from governed_memory.cli.documents import print_json
from governed_memory.cli.opening import open_admin
from governed_memory.cli.options import Settings, as_operator
from governed_memory.cli.terminal import Screen
from governed_memory.types import Explanation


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
