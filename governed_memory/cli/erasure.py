"""Commands on a person's data: `erase`, `sweep` and `export`."""

import json
from collections.abc import Sequence
from datetime import UTC
from functools import partial
from typing import Any

import click

from governed_memory import Record, as_json
from governed_memory.cli.options import Settings, as_operator, keep_policy, open_admin, shared_options, using
from governed_memory.cli.output import Screen, counted, in_utc, make_stdout_private, print_json
from governed_memory.cli.records import show_record
from governed_memory.types import ErasurePlan, ErasureStep, Receipt

_SHOWN = 20
_LIKE_THIS = """Write it like '{"order": 4821}'."""
_NOTHING = ("NOTHING FOUND", "bold yellow")
_OUTCOME_STYLES = {"purged": "green", "unreachable": "green", "pending": "yellow", "failed": "red"}


def _once(_: click.Context, option: click.Parameter, given: tuple[Any, ...]) -> Any:
    """Refuse an option that is given twice. Click would silently keep only the last."""
    if len(given) > 1:
        raise click.UsageError(f"{option.opts[0]} is given more than once. Make a plan for each.")
    return given[0] if given else None


_selector = partial(click.option, multiple=True, callback=_once)


def _filter(context: click.Context, option: click.Parameter, values: tuple[str, ...]) -> object:
    if (given := _once(context, option, values)) is None:
        return None
    try:
        parsed = json.loads(given)
    except (ValueError, RecursionError):
        raise click.BadParameter(f"It is not JSON. {_LIKE_THIS}") from None
    # JSON's null would mean no filter, and so widen the plan.
    if not isinstance(parsed, dict):
        raise click.BadParameter(f"It is not a JSON object. {_LIKE_THIS}")
    return parsed


@click.group()
@shared_options
def erase() -> None:
    """Erase a person or some records, in two steps."""


@erase.command()
@_selector("--subject", metavar="USER", help="Alone: all that is theirs, or names them as a subject.")
@click.option("--id", "ids", metavar="ID", multiple=True, help="A record, with its versions. Repeatable.")
@_selector("--key", metavar="KEY", help="Records with this key, in any space and namespace.")
@_selector("--source", metavar="NAME", help="Records written with this source.")
@_selector("--ref", metavar="REF", help="Records written with this ref.")
@_selector("--metadata", metavar="JSON", callback=_filter, help="Records that match this filter.")
@_selector("--query", metavar="TEXT", help="Records with all these words.")
@_selector(
    "--min-score",
    metavar="SCORE",
    type=click.FloatRange(0, 1),
    help="List records this alike to --query as related. Default: 0.6.",
)
@click.option("--include-lineage", is_flag=True, help="Also what lineage ties to them.")
@click.option("--several-people", is_flag=True, help="Let it match more than one person's records.")
@as_operator("--embedder", "--chroma")
def plan(settings: Settings, /, **selector: Any) -> None:
    """List what would go, and erase nothing. A record must meet every selector given."""
    if selector["min_score"] is not None and selector["query"] is None:
        raise click.UsageError("--min-score goes with --query.")
    make_stdout_private()
    with open_admin(settings) as admin:
        made = admin.plan_erasure(
            **{name: value for name, value in selector.items() if value not in (None, ())}
        )
    if settings.as_json:
        print_json(made)
    else:
        _show_plan(Screen(), made, settings.tenant)


@erase.command()
@click.argument("plan_id", metavar="PLAN")
@click.option(
    "--idempotency-key",
    metavar="KEY",
    required=True,
    help="Names this erasure, such as a ticket's number. Not a person's name.",
)
@click.option("--reference", metavar="TEXT", help="Signed into the receipt, for good. Not a person's name.")
@as_operator("--chroma")
def run(settings: Settings, plan_id: str, idempotency_key: str, reference: str | None) -> None:
    """Carry out a plan, for good. Exits 1 if a step failed; the same command then tries again."""
    with open_admin(settings) as admin:
        receipt = admin.erase(plan_id, idempotency_key=idempotency_key, reference=reference)
    if settings.as_json:
        print_json(receipt.document)
    else:
        _show_receipt(Screen(), receipt)
    click.get_current_context().exit(0 if receipt.complete else 1)


@erase.command()
@using("--memory", "--tenant")
def receipts(settings: Settings) -> None:
    """List the tenant's erasures, and whether each is complete."""
    with open_admin(settings) as admin:
        found = admin.receipts()
    if settings.as_json:
        print_json({"tenant": settings.tenant, "receipts": [receipt.document for receipt in found]})
        return
    screen = Screen()
    for receipt in found:
        records = counted(len(receipt.records), "record")
        screen.row(f"{receipt.plan}  {in_utc(receipt.erased_at)}  ", _state(receipt), f"  {records}")
    if not found:
        screen.say(f"The tenant {settings.tenant} has had no erasures.")


@erase.command(short_help="Declare that a Chroma is gone for good.")
@click.argument("chroma_id", metavar="ID")
@as_operator()
def forget_chroma(settings: Settings, chroma_id: str) -> None:
    """Declare that the Chroma which a receipt names is gone for good, with its disk.

    The tenant's erasures then complete without it, and their receipts say that it was not checked.
    """
    with open_admin(settings) as admin:
        admin.forget_chroma(chroma_id)
    if settings.as_json:
        print_json({"tenant": settings.tenant, "forgotten": chroma_id})
    else:
        Screen().say("Erasures no longer wait for that Chroma. Run each incomplete one again.")


@click.command(short_help="Destroy what has expired or is past retention.")
@click.option("--dry-run", is_flag=True, help="Count, and destroy nothing.")
@as_operator("--chroma")
def sweep(settings: Settings, dry_run: bool) -> None:
    """Destroy the tenant's expired records, and what the policy's [retention] no longer keeps."""
    with open_admin(settings) as admin:
        swept = admin.sweep(dry_run=dry_run)
    if settings.as_json:
        print_json({"tenant": settings.tenant, "dry_run": dry_run, **as_json(swept)})
    else:
        screen = Screen()
        screen.say(
            ("Would destroy " if dry_run else "Destroyed ", "bold"),
            f"{counted(swept.expired, 'expired record')}, {counted(swept.history, 'past version')}, "
            f"{counted(swept.conversations, 'conversation')} and {counted(swept.events, 'audit event')} "
            f"of the tenant {settings.tenant}.",
        )
        _show_steps(screen, [step for step in swept.steps if step.outcome == "failed"])
    if swept.complete and not dry_run:
        keep_policy(settings)
    click.get_current_context().exit(0 if swept.complete else 1)


def _show_plan(screen: Screen, made: ErasurePlan, tenant: str) -> None:
    alike = set(made.similar_records)
    lists: dict[str, Sequence[Record | str]] = {
        "Records that would go": [*made.records, *made.unreadable],
        "Conversations that would go": made.conversations,
        "Related records, which stay without --include-lineage": [
            record for record in made.related_records if record.id not in alike
        ],
        "Related conversations, which stay without --include-lineage": made.related_conversations,
        "Related only in meaning, which stay unless you select them by --id": [
            record for record in made.related_records if record.id in alike
        ],
        "Other users, whose names differ only in case, and who stay": made.similar_names,
    }
    if made.nothing_found:
        then = "Plan again with a name below." if made.similar_names else "Its receipt would say so."
        screen.say(_NOTHING, f" in the tenant {tenant}. The plan {made.id} would erase nothing. {then}")
    for title, items in lists.items():
        _show_list(screen, made, title, items)
    if made.nothing_found:
        return
    screen.heading("Nothing is erased yet")
    screen.say(
        f"The plan covers {counted(len(made.records) + len(made.unreadable), 'record')}, "
        f"{counted(len(made.conversations), 'conversation')} and {counted(len(made.reviews), 'review')}.",
        " It also unlinks the person's name from the audit chain." if made.person else "",
        f" To carry it out, before {made.expires.astimezone(UTC):%H:%M} UTC "
        "and with the same --memory, --tenant and --chroma:",
    )
    screen.row(f"  governed-memory erase run {made.id} --idempotency-key KEY")


def _show_list(screen: Screen, made: ErasurePlan, title: str, items: Sequence[Record | str]) -> None:
    if items:
        screen.heading(title)
    for item in items[:_SHOWN]:
        if isinstance(item, str):
            screen.row(f"  {item}")
        else:
            show_record(screen, item, indent=2)
            screen.say(f"owner: {made.owners[item.id] or '(erased)'}", indent=2)
    if len(items) > _SHOWN:
        screen.say(f"... and {len(items) - _SHOWN:,} more; --json lists them all.", indent=2)


def _show_receipt(screen: Screen, receipt: Receipt) -> None:
    if receipt.complete and receipt.nothing_found:
        screen.say(_NOTHING, f" in the tenant {receipt.tenant}, so the plan {receipt.plan} erased nothing.")
        screen.say("The same command with --json prints the signed receipt, which says so.")
        return
    screen.say(
        f"Erasure {receipt.plan} is ",
        _state(receipt),
        f": {counted(len(receipt.records), 'record')}, {counted(len(receipt.conversations), 'conversation')} "
        f"and {counted(len(receipt.reviews), 'review')}, at event {receipt.event}.",
    )
    _show_steps(screen, receipt.steps)
    if any(receipt.left.values()):
        records, conversations = receipt.left["records"], receipt.left["conversations"]
        screen.say(
            f"Related, and left: {counted(records, 'record')}, {counted(conversations, 'conversation')}."
        )
    if receipt.similar_names:
        screen.say(f"Not erased: {counted(receipt.similar_names, 'user')} whose name differs only in case.")
    screen.heading("It cannot vouch for")
    for place in receipt.cannot_vouch_for:
        screen.field("-", place, width=2)
    screen.blank()
    screen.say("The same command with --json prints the signed receipt.")


def _show_steps(screen: Screen, steps: Sequence[ErasureStep]) -> None:
    for step in steps:
        outcome = (f"{step.outcome}. ", _OUTCOME_STYLES[step.outcome])
        screen.field(step.name, outcome, step.detail, width=8, indent=2)


def _state(receipt: Receipt) -> tuple[str, str]:
    if not receipt.complete:
        return "INCOMPLETE", "bold red"
    return _NOTHING if receipt.nothing_found else ("complete", "bold green")


@click.command(short_help="Print all that is held about a person, as JSON.")
@click.argument("subject")
@click.option("--release", metavar="ID", multiple=True, help="Include one of others_records. Repeatable.")
@click.option("--output", metavar="FILE", help="Stream it to this new file, in little memory.")
@as_operator()
def export(settings: Settings, subject: str, release: tuple[str, ...], output: str | None) -> None:
    """Print the records, conversations, reviews and audit events of the user SUBJECT, as JSON.

    Other people's records about them are listed only by id, under others_records.
    """
    make_stdout_private()
    with open_admin(settings) as admin:
        if output is None:
            print_json(admin.export(subject, release=release))
        else:
            admin.export_to(output, subject, release=release)
