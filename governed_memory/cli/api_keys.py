import click


@click.command("keys")
def keys() -> None:
    raise NotImplementedError
