"""`policy`: check a policy, or store one for the tenant."""

import click

from governed_memory import Policy, load_policy
from governed_memory.cli.documents import print_json
from governed_memory.cli.opening import open_admin, open_or_start, operator
from governed_memory.cli.options import Settings, as_operator, shared_options, using
from governed_memory.cli.policy_summary import show_policy
from governed_memory.cli.terminal import Screen


@click.group()
@shared_options
def policy() -> None:
    """Check a policy, or store one for the tenant."""


@policy.command(short_help="Check a policy, and summarise what it says.")
@click.argument("file", required=False)
@using("--memory", "--policy", "--tenant")
def check(settings: Settings, file: str | None) -> None:
    """Check and summarise FILE, else --policy, else the tenant's policy in force."""
    path = settings.policy if file is None else file
    if path is not None:
        _report(settings, load_policy(path), f"{path} is valid.", file=path)
        return
    with open_admin(settings) as admin:
        _report(settings, admin.policy(), f"The policy in force for the tenant {settings.tenant}:", file=None)


@policy.command("set", short_help="Store a policy for the tenant.")
@click.argument("file")
@as_operator()
def set_policy(settings: Settings, file: str) -> None:
    """Store FILE as the tenant's policy. Every process then uses it, whatever its --policy."""
    # Loaded first, so that a typo creates no memory.
    rules = load_policy(file)
    with open_or_start(settings) as memory:
        memory.admin(operator(settings)).set_policy(rules)
    _report(settings, rules, f"{file} is now the policy of the tenant {settings.tenant}.", file=file)


def _report(settings: Settings, rules: Policy, headline: str, *, file: str | None) -> None:
    if settings.as_json:
        print_json({"ok": True, "file": file, "hash": rules.hash, "policy": rules.model_dump(mode="json")})
        return
    screen = Screen()
    screen.say((headline, "bold green"))
    screen.blank()
    show_policy(screen, rules)
