"""`export`: all that is held about one person."""

import click

from governed_memory.cli.documents import make_stdout_private, print_json
from governed_memory.cli.opening import open_admin
from governed_memory.cli.options import Settings, as_operator


@click.command(short_help="Print all that is held about a person, as JSON.")
@click.argument("subject")
@click.option("--release", metavar="ID", multiple=True, help="Include one of others_records. Repeatable.")
@as_operator()
def export(settings: Settings, subject: str, release: tuple[str, ...]) -> None:
    """Print the records, conversations, reviews and audit events of the user SUBJECT, as JSON.

    Other people's records about them are listed only by id, under others_records.
    """
    make_stdout_private()
    with open_admin(settings) as admin:
        document = admin.export(subject, release=release)
    print_json(document)
