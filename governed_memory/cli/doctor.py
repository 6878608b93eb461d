"""`doctor`: check the ledger, the keys, the embedder and the index."""

import click

from governed_memory import StorageError
from governed_memory.cli.documents import print_json
from governed_memory.cli.failures import CommandError
from governed_memory.cli.opening import require_memory
from governed_memory.cli.options import Settings, using
from governed_memory.cli.terminal import Screen
from governed_memory.engine.doctor import diagnose
from governed_memory.ledger.database import Database

_STYLES = {"ok": "green", "warning": "yellow", "failed": "bold red", "skipped": "dim"}


@click.command()
@using("--memory", "--embedder", "--chroma")
def doctor(settings: Settings) -> None:
    """Check the ledger, keys, embedder and index.

    It looks at every tenant, and changes nothing. The exit code is 1 if a check fails.
    """
    findings, screen = [], Screen()
    for finding in diagnose(settings.location, settings.embedder, settings.chroma, _absence(settings)):
        findings.append(finding)
        if not settings.as_json:
            status = (f"{finding.status:<8}", _STYLES[finding.status])
            screen.row(status, (f"{finding.check:<17}", "bold"), finding.message)
    ok = all(finding.status != "failed" for finding in findings)
    if settings.as_json:
        print_json({"ok": ok, "checks": findings})
    if not ok:
        click.get_current_context().exit(1)


def _absence(settings: Settings) -> str | None:
    try:
        require_memory(settings.location)
        Database(settings.location).close()
    except (CommandError, StorageError) as error:
        return str(error)
    return None
