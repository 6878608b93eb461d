"""`stats`: count what a tenant holds."""

from collections.abc import Mapping

import click
from rich.filesize import decimal

from governed_memory.cli.documents import print_json
from governed_memory.cli.opening import open_any_admin, require_tenant
from governed_memory.cli.options import Settings, using
from governed_memory.cli.terminal import Screen


@click.command()
@using("--memory", "--tenant")
def stats(settings: Settings) -> None:
    """Count what a tenant holds. No text is shown."""
    with open_any_admin(settings) as admin:
        counts = admin.stats()
        if not counts.events:
            require_tenant(admin, settings)
    if settings.as_json:
        print_json(counts)
        return
    fields = {
        "Tenant": counts.tenant,
        "Records": _by_status(counts.records),
        "Spaces": f"{counts.spaces:,}",
        "People": f"{counts.people:,}",
        "Conversations": f"{counts.conversations:,}",
        "Reviews": _by_status(counts.reviews),
        "Events": f"{counts.events:,}",
        "Erasures": f"{counts.erasures:,}",
        "Ledger": f"{decimal(counts.ledger_bytes)}, for all tenants",
    }
    Screen().fields(fields, width=15)


def _by_status(counts: Mapping[str, int]) -> str:
    return ", ".join(f"{count:,} {status}" for status, count in counts.items()) or "0"
