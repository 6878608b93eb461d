import click


@click.command("mcp")
def mcp() -> None:
    raise NotImplementedError
