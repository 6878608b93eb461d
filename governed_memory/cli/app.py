"""The root command."""

import click

from governed_memory.cli.api_keys import keys
from governed_memory.cli.attest import attest
from governed_memory.cli.audit import audit
from governed_memory.cli.copying import backup, move
from governed_memory.cli.curating import endorse, lineage, quarantine, release
from governed_memory.cli.demo.command import demo
from governed_memory.cli.doctor import doctor
from governed_memory.cli.erasing import erase, sweep
from governed_memory.cli.explain import explain
from governed_memory.cli.exporting import export
from governed_memory.cli.facts import facts
from governed_memory.cli.failures import ReportingGroup
from governed_memory.cli.importing.command import import_files
from governed_memory.cli.mcp import mcp
from governed_memory.cli.options import shared_options
from governed_memory.cli.policy import policy
from governed_memory.cli.reindexing import reindex
from governed_memory.cli.report import report
from governed_memory.cli.review import review
from governed_memory.cli.rotating import rotate_key
from governed_memory.cli.scanner import scanner
from governed_memory.cli.search import search
from governed_memory.cli.serving import serve
from governed_memory.cli.stats import stats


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
        rotate_key,
        backup,
        move,
        doctor,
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
    GOVERNED_MEMORY_KEY, else from the memory's folder.

    The exit code is 0 when done, 1 for a failure or a refusal, and 2 for a wrong command line.
    """
