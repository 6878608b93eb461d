"""Commands on records: `search`, `attest`, `lineage`, `quarantine`, `release` and `endorse`."""

import json
from collections.abc import Mapping, Sequence

import click

from governed_memory import Decision, Hit, Record, Rule, as_json
from governed_memory.cli.options import Settings, as_operator, caller, open_admin, open_tenant, using
from governed_memory.cli.output import CommandError, Screen, counted, make_stdout_private, print_json, styled
from governed_memory.servers import users_named_like
from governed_memory.types import Lineage

# The library's remedies speak of policy and Python; these add the option that does the same here.
_HINTS = {
    "purpose.mismatch": "Here: --purpose NAME.",
    **dict.fromkeys(("trust.untrusted", "trust.flagged"), "To see such records now: --include-untrusted."),
}


def show_record(screen: Screen, record: Record, *, indent: int = 0) -> None:
    label = record.label
    screen.say(
        (record.id, "bold"),
        f"  {record.status}  ",
        styled(label.trust),
        (" (flagged)" if label.flagged else "", "red"),
        " (endorsed)" if record.endorsed else "",
        f"  from {', '.join(sorted(label.origins))}",
        indent=indent,
    )
    screen.quote(record.text, indent=indent)
    details = {
        "audience": record.audience,
        "namespace": "/".join(record.namespace),
        "key": record.key,
        "ref": record.ref,
        "metadata": record.metadata and json.dumps(record.metadata, ensure_ascii=False),
        "quarantined for": record.quarantine_reason,
    }
    line = "  ".join(f"{name}: {value}" for name, value in details.items() if value)
    screen.say((line, "dim"), indent=indent)


@click.command(short_help="Search as one user, and see what was withheld.")
@click.argument("query")
@click.option("-k", metavar="N", type=click.IntRange(min=1), default=5, help="The most hits. Default: 5.")
@click.option("--hops", metavar="N", type=click.IntRange(min=1), default=1, help="Follow names. Default: 1.")
@click.option("--min-score", metavar="SCORE", type=click.FloatRange(0, 1), help="Drop hits that score lower.")
@click.option("--include-untrusted", is_flag=True, help="Also return untrusted records.")
@click.option("--trusted-only", is_flag=True, help="Withhold unverified records too.")
@using(
    "--memory", "--policy", "--embedder", "--chroma", "--tenant", "--user", "--purpose", "--team", "--agent"
)
def search(
    settings: Settings,
    query: str,
    k: int,
    hops: int,
    min_score: float | None,
    include_untrusted: bool,
    trusted_only: bool,
) -> None:
    """Search the records that --user may read, and say what was withheld and why."""
    principal = caller(settings)
    with open_tenant(settings) as memory:
        # Searching stores the user's name, so a slip of the shift key would leave a second person behind.
        known = users_named_like(memory, principal)
        if known and principal.user not in known:
            raise CommandError(f"No user is called {principal.user}. Did you mean {' or '.join(known)}?")
        chat = memory.conversation(principal)
        hits = chat.search(
            query,
            k,
            hops=hops,
            min_score=min_score,
            include_untrusted=include_untrusted,
            trusted_only=trusted_only,
        )
    if settings.as_json:
        print_json(
            {
                "hits": [
                    {"score": hit.score, "passage": hit.passage, "via": hit.via, **as_json(hit.record)}
                    for hit in hits
                ],
                "withheld": hits.withheld,
                "would_withhold": hits.would_withhold,
                "decisions": hits.decisions,
            }
        )
        return
    screen = Screen()
    nothing = f"No hits for {principal.user} in the tenant {principal.tenant}."
    screen.each(list(enumerate(hits, 1)), _show_hit, otherwise=nothing)
    enforced = [decision for decision in hits.decisions if not decision.allowed]
    monitored = [decision for decision in hits.decisions if decision.allowed]
    _show_withheld(screen, "Withheld from this caller, whatever the query:", hits.withheld, enforced)
    _show_withheld(screen, "Would be withheld, but for monitor mode:", hits.would_withhold, monitored)


def _show_hit(screen: Screen, ranked: tuple[int, Hit]) -> None:
    rank, hit = ranked
    record, label = hit.record, hit.record.label
    screen.say(
        (f"{rank}. score {hit.score:.2f}  ", "bold"),
        styled(label.trust),
        (" (flagged)" if label.flagged else "", "red"),
        f"  from {', '.join(sorted(label.origins))}",
    )
    screen.quote(record.text, indent=3)
    screen.say((f"id {record.id}" + (f"  {record.ref}" if record.ref else ""), "dim"), indent=3)


def _show_withheld(
    screen: Screen, title: str, counts: Mapping[Rule, int], decisions: Sequence[Decision]
) -> None:
    if counts:
        screen.blank()
        screen.say((title, "bold"))
    for rule, count in counts.items():
        screen.say((rule.value, "yellow"), f": {counted(count, 'record')}", indent=2)
        causes = [decision for decision in decisions if decision.rule is rule]
        sentences = [*(cause.reason for cause in causes), *(cause.remedy for cause in causes)]
        for sentence in filter(None, dict.fromkeys([*sentences, _HINTS.get(rule)])):
            screen.say(sentence, indent=4)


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


@click.command(short_help="Show what descends from a record, and who read it.")
@click.argument("record_id", metavar="ID")
@as_operator()
def lineage(settings: Settings, record_id: str) -> None:
    """Show the records and conversations that quarantining this record would reach."""
    with open_admin(settings) as admin:
        _report_lineage(settings, admin.lineage(record_id), "A quarantine would reach")


@click.command(short_help="Withhold a record and what descends from it.")
@click.argument("record_id", metavar="ID")
@click.option("--reason", metavar="TEXT", help="Kept with the record, and off the audit chain.")
@click.option("--no-cascade", is_flag=True, help="Leave its descendants alone.")
@as_operator()
def quarantine(settings: Settings, record_id: str, reason: str | None, no_cascade: bool) -> None:
    """Withhold a record and its descendants, and taint the conversations that read them."""
    with open_admin(settings) as admin:
        _report_lineage(settings, admin.quarantine(record_id, reason, cascade=not no_cascade), "Quarantined")


@click.command(short_help="Undo a quarantine.")
@click.argument("record_id", metavar="ID")
@as_operator()
def release(settings: Settings, record_id: str) -> None:
    """Undo the quarantine that began at this record. Any other quarantine stays."""
    with open_admin(settings) as admin:
        _report_lineage(settings, admin.release(record_id), "Lifted this quarantine from")


@click.command(short_help="Trust one version of a record.")
@click.argument("record_id", metavar="ID")
@as_operator()
def endorse(settings: Settings, record_id: str) -> None:
    """Trust this one version, whatever its origins or the scanner say. It lifts no quarantine."""
    with open_admin(settings) as admin:
        record = admin.endorse(record_id)
    if settings.as_json:
        print_json(record)
        return
    screen = Screen()
    screen.say(("Endorsed this version:", "bold"))
    show_record(screen, record, indent=2)


def _report_lineage(settings: Settings, reach: Lineage, outcome: str) -> None:
    if settings.as_json:
        print_json(reach)
        return
    screen = Screen()
    descendants = counted(len(reach.descendants), "descendant")
    conversations = counted(len(reach.conversations), "conversation")
    screen.say((f"{outcome} the record, {descendants} and {conversations}.", "bold"))
    for title, records in (
        ("Record", (reach.record,) if reach.record else ()),
        ("Descendants", reach.descendants),
    ):
        if records:
            screen.heading(title)
        for record in records:
            show_record(screen, record, indent=2)
    if reach.conversations:
        screen.heading("Conversations")
    for name in reach.conversations:
        screen.row(f"  {name}")
