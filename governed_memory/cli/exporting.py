"""`export`: all that is held about one person."""

import click

from governed_memory.cli.documents import print_json
from governed_memory.cli.opening import open_admin
from governed_memory.cli.options import Settings, as_operator


@click.command(short_help="Print all that is held about a person, as JSON.")
@click.argument("subject")
@as_operator()
def export(settings: Settings, subject: str) -> None:
    """Print the records, conversations, reviews and audit events of the user SUBJECT, as JSON."""
    with open_admin(settings) as admin:
        document = admin.export(subject)
    print_json(document)
