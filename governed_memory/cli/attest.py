"""`attest`: a fact's current value, signed for an outsider."""

import click

from governed_memory.cli.documents import make_stdout_private, print_json
from governed_memory.cli.opening import caller, open_tenant
from governed_memory.cli.options import Settings, using


@click.command("attest", short_help="Sign a fact's current value.")
@click.argument("key")
@click.option("--namespace", metavar="NAME", multiple=True, help="A segment of its namespace. Repeatable.")
@click.option("--audience", metavar="SPACE", help="Such as team:cx. Default: the nearest that has the key.")
@using("--memory", "--policy", "--tenant", "--user", "--purpose", "--team", "--agent")
def attest(settings: Settings, key: str, namespace: tuple[str, ...], audience: str | None) -> None:
    """Read KEY as --user, and print its value as signed JSON, for `audit verify-statement`."""
    principal = caller(settings)
    make_stdout_private()
    with open_tenant(settings) as memory:
        print_json(memory.conversation(principal).attest(key, namespace=namespace, audience=audience))
