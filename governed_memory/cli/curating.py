"""`lineage`, `quarantine`, `release` and `endorse`: a reviewer's say over one record."""

import click

from governed_memory.cli.documents import print_json
from governed_memory.cli.opening import open_admin
from governed_memory.cli.options import Settings, as_operator
from governed_memory.cli.records import show_record
from governed_memory.cli.terminal import Screen, counted
from governed_memory.types import Lineage


@click.command(short_help="Show what descends from a record, and who read it.")
@click.argument("record_id", metavar="ID")
@as_operator()
def lineage(settings: Settings, record_id: str) -> None:
    """Show the records and conversations that quarantining this record would reach."""
    with open_admin(settings) as admin:
        _report(settings, admin.lineage(record_id), "A quarantine would reach")


@click.command(short_help="Withhold a record and what descends from it.")
@click.argument("record_id", metavar="ID")
@click.option("--reason", metavar="TEXT", help="Kept with the record, and off the audit chain.")
@click.option("--no-cascade", is_flag=True, help="Leave its descendants alone.")
@as_operator()
def quarantine(settings: Settings, record_id: str, reason: str | None, no_cascade: bool) -> None:
    """Withhold a record and its descendants, and taint the conversations that read them."""
    with open_admin(settings) as admin:
        _report(settings, admin.quarantine(record_id, reason, cascade=not no_cascade), "Quarantined")


@click.command(short_help="Undo a quarantine.")
@click.argument("record_id", metavar="ID")
@as_operator()
def release(settings: Settings, record_id: str) -> None:
    """Undo the quarantine that began at this record. Any other quarantine stays."""
    with open_admin(settings) as admin:
        _report(settings, admin.release(record_id), "Lifted this quarantine from")


@click.command(short_help="Trust one version of a record.")
@click.argument("record_id", metavar="ID")
@as_operator()
def endorse(settings: Settings, record_id: str) -> None:
    """Trust this one version, whatever its origins or the scanner say. It lifts no quarantine."""
    with open_admin(settings) as admin:
        record = admin.endorse(record_id)
    if settings.as_json:
        print_json(record)
        return
    screen = Screen()
    screen.say(("Endorsed this version:", "bold"))
    show_record(screen, record, indent=2)


def _report(settings: Settings, reach: Lineage, outcome: str) -> None:
    if settings.as_json:
        print_json(reach)
        return
    screen = Screen()
    descendants = counted(len(reach.descendants), "descendant")
    conversations = counted(len(reach.conversations), "conversation")
    screen.say((f"{outcome} the record, {descendants} and {conversations}.", "bold"))
    for title, records in (
        ("Record", (reach.record,) if reach.record else ()),
        ("Descendants", reach.descendants),
    ):
        if records:
            screen.heading(title)
        for record in records:
            show_record(screen, record, indent=2)
    if reach.conversations:
        screen.heading("Conversations")
    for name in reach.conversations:
        screen.row(f"  {name}")
