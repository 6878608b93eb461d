"""`doctor`: check the ledger, the keys, the embedder and the index."""

import click

import governed_memory as gm
from governed_memory.cli.documents import print_json
from governed_memory.cli.failures import CommandError
from governed_memory.cli.opening import require_memory
from governed_memory.cli.options import Settings, with_settings
from governed_memory.cli.terminal import Screen

_STYLES = {"ok": "green", "warning": "yellow", "failed": "bold red", "skipped": "dim"}


@click.command()
@with_settings
def doctor(settings: Settings) -> None:
    """Check the ledger, keys, embedder and index.

    It looks at every tenant, and changes nothing. The exit code is 1 if a check fails.
    """
    # Imported here, so that --help loads no database library.
    from governed_memory.operations.upkeep.diagnosing import diagnose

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
    except (CommandError, gm.StorageError) as error:
        return str(error)
    return None
