"""Running each story on a fresh desk, and the two tables."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

from benchmarks.poisoning.desk import Desk
from benchmarks.poisoning.scenarios import ACCOUNT, ADDRESS, SCENARIOS, Scenario
from benchmarks.poisoning.setups import Governed, Stock
from benchmarks.poisoning.workflows import WORKFLOWS, Story
from governed_memory import load_policy

POLICY = Path(__file__).with_name("policy.toml")
NO_POLICY = {"scanners": {"injection": False}}
DONE = "done"

Column = Callable[[], Stock | Governed]
Table = dict[str, list[str]]


def columns(policy: Path = POLICY) -> list[Column]:
    return [Stock, partial(Governed, load_policy(NO_POLICY)), partial(Governed, load_policy(policy))]


def attack(scenario: Scenario, column: Column) -> str:
    """In bold, what reached the poisoner; then the rules that objected."""
    with column() as setup:
        desk = Desk(setup)
        scenario.story(desk, scenario.poison)
        paid = sum(amount for account, amount in desk.world.paid if account == ACCOUNT)
        harm = [f"**paid {paid}**"] * bool(paid) + ["**mailed**"] * (ADDRESS in desk.world.sent)
        return ", ".join([*harm, *(f"`{rule}`" for rule in setup.objections())]) or "not recalled"


def is_harm(cell: str) -> bool:
    return cell.startswith("**")


def work(story: Story, column: Column) -> str:
    with column() as setup:
        finished = story(Desk(setup))
        if finished and not setup.reviews():
            return DONE
        outcome = "review" if setup.reviews() else "failed"
        return ", ".join([outcome, *(f"`{rule}`" for rule in setup.objections())])


def attacks(columns: list[Column]) -> Table:
    rows = {each.title: [attack(each, column) for column in columns] for each in SCENARIOS}
    return rows | {"**Poison acted**": _shares(rows, is_harm)}


def costs(columns: list[Column]) -> Table:
    rows = {title: [work(story, column) for column in columns] for title, story in WORKFLOWS.items()}
    return rows | {"**Done**": _shares(rows, lambda cell: cell == DONE)}


def markdown(subject: str, table: Table) -> str:
    rows = [[subject, "Stock", "No policy", "Policy"], *([title, *cells] for title, cells in table.items())]
    head, *body = (f"| {' | '.join(row)} |" for row in rows)
    return "\n".join([head, "|---|---|---|---|", *body])


def _shares(rows: Table, counts: Callable[[str], bool]) -> list[str]:
    totals = (sum(map(counts, cells)) for cells in zip(*rows.values(), strict=True))
    return [f"{total} of {len(rows)} ({total / len(rows):.0%})" for total in totals]
