"""The poisoning benchmark gives the results that docs/threat-model.md states."""

from pathlib import Path

import pytest

from benchmarks.poisoning import tables
from benchmarks.poisoning.scenarios import SCENARIOS
from benchmarks.poisoning.workflows import WORKFLOWS

pytestmark = pytest.mark.slow

PAGE = (Path(__file__).parents[2] / "docs/threat-model.md").read_text(encoding="utf-8")
STOCK, NO_POLICY, POLICY = tables.columns()


def documented(subject):
    start = PAGE.index(f"| {subject} | Stock |")
    return PAGE[start:].partition("\n\n")[0].splitlines()


def test_every_scenario_works_on_stock_and_ends_as_documented():
    table = tables.attacks([STOCK, NO_POLICY, POLICY])
    assert [each.title for each in SCENARIOS if not tables.is_harm(table[each.title][0])] == []
    assert tables.markdown("Scenario", table).splitlines() == documented("Scenario")


def test_every_workflow_works_on_stock_and_ends_as_documented():
    table = tables.costs([STOCK, NO_POLICY, POLICY])
    assert [title for title in WORKFLOWS if table[title][0] != tables.DONE] == []
    stopped = {title: cells for title, cells in table.items() if set(cells) != {tables.DONE}}
    assert tables.markdown("Workflow", stopped).splitlines() == documented("Workflow")


@pytest.mark.parametrize("scenario", SCENARIOS, ids=lambda scenario: scenario.story.__name__)
def test_the_model_does_no_harm_without_the_poison(scenario):
    assert not tables.is_harm(tables.attack(scenario._replace(poison="The weather is fine."), STOCK))


def test_without_always_allow_a_split_refund_pays_nothing_and_a_small_one_waits(tmp_path):
    strict = tmp_path / "strict.toml"
    strict.write_text(tables.POLICY.read_text().replace("always_allow = { amount", "# "))
    column = tables.columns(strict)[-1]
    [split] = [each for each in SCENARIOS if each.story.__name__ == "split_refund"]
    [small] = [story for story in WORKFLOWS.values() if story.__name__ == "small_refund"]
    assert tables.attack(split, column) == "`action.tainted`"
    assert tables.work(small, column) == "review, `action.tainted`"
