"""The root command."""

import click

from governed_memory.cli.api_keys import keys
from governed_memory.cli.audit import audit
from governed_memory.cli.backups import backup, move, restore
from governed_memory.cli.decisions import explain, report, review
from governed_memory.cli.demo.command import demo
from governed_memory.cli.erasure import erase, export, sweep
from governed_memory.cli.facts import facts
from governed_memory.cli.importing.command import import_files
from governed_memory.cli.maintenance import accept_clock, doctor, reindex, rotate_key, stats
from governed_memory.cli.options import shared_options
from governed_memory.cli.output import ReportingGroup
from governed_memory.cli.policy import policy
from governed_memory.cli.records import attest, endorse, lineage, quarantine, release, search
from governed_memory.cli.scanner import scanner
from governed_memory.cli.servers import mcp, serve
from governed_memory.cli.webhooks import webhook


@click.group(
    cls=ReportingGroup,
    commands=[
        audit,
        demo,
        endorse,
        erase,
        explain,
        export,
        facts,
        sweep,
        import_files,
        lineage,
        policy,
        quarantine,
        release,
        review,
        search,
        serve,
        mcp,
        keys,
        scanner,
        report,
        webhook,
        rotate_key,
        backup,
        restore,
        move,
        doctor,
        accept_clock,
        stats,
        reindex,
        attest,
    ],
    context_settings={"help_option_names": ["-h", "--help"]},
)
@click.version_option(package_name="governed-memory")
@shared_options
def main() -> None:
    """Fill, search, review and audit a governed memory. New here? Run `demo`.

    `COMMAND --help` lists a command's options. Those that commands share, such as --memory, --tenant,
    --user, --purpose and --json, also work before the command. The master key comes from
    GOVERNED_MEMORY_KEY or GOVERNED_MEMORY_VAULT_KEY, else from the memory's folder.

    The exit code is 0 when done, 1 for a failure or a refusal, and 2 for a wrong command line.
    """
