"""`search`: what one caller may recall, and what was kept from them."""

from collections.abc import Mapping, Sequence

import click

from governed_memory import Decision, Hit, Rule, as_json
from governed_memory.cli.documents import print_json
from governed_memory.cli.opening import caller, open_tenant
from governed_memory.cli.options import Settings, using
from governed_memory.cli.terminal import Screen, counted, styled

# The library's remedies speak of policy and Python; these add the option that does the same here.
_HINTS = {
    "purpose.mismatch": "Here: --purpose NAME.",
    **dict.fromkeys(("trust.untrusted", "trust.flagged"), "To see such records now: --include-untrusted."),
}


@click.command(short_help="Search as one user, and see what was withheld.")
@click.argument("query")
@click.option("-k", metavar="N", type=click.IntRange(min=1), default=5, help="The most hits. Default: 5.")
@click.option("--min-score", metavar="SCORE", type=click.FloatRange(0, 1), help="Drop hits that score lower.")
@click.option("--include-untrusted", is_flag=True, help="Also return untrusted records.")
@using(
    "--memory", "--policy", "--embedder", "--chroma", "--tenant", "--user", "--purpose", "--team", "--agent"
)
def search(settings: Settings, query: str, k: int, min_score: float | None, include_untrusted: bool) -> None:
    """Search the records that --user may read, and say what was withheld and why."""
    principal = caller(settings)
    with open_tenant(settings) as memory:
        chat = memory.conversation(principal)
        hits = chat.search(query, k, min_score=min_score, include_untrusted=include_untrusted)
    if settings.as_json:
        print_json(
            {
                "hits": [{"score": hit.score, **as_json(hit.record)} for hit in hits],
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
