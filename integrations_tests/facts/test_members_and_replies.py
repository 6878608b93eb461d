import json
from datetime import timedelta

import pytest

from governed_memory.facts import ExtractionError, remember
from integrations_tests.facts.scripting import current, event, member, outcomes, state, tell
from integrations_tests.support import DANA, JANE, texts

MANY = {"slots": {"allergies": {"many": True, "verbatim": True, "critical": True}}}
ACME = state("employer", "Acme")


@pytest.fixture
def location():
    return ":memory:"


@pytest.mark.parametrize("kind", [state, member])
def test_a_slot_of_many_keeps_every_value(open_memory, kind):
    memory = open_memory(MANY)
    chat, message = memory.conversation(JANE), "peanuts, shellfish, latex"
    changes = tell(chat, kind("allergies", "peanuts"), message=message)
    changes += tell(chat, kind("Allergies", "shellfish"), kind("allergies", "latex"), message=message)
    assert outcomes(changes) == ["added"] * 3
    assert outcomes(tell(chat, kind("allergies", "latex", ended=True), links={"latex": "ends"})) == [
        "retracted"
    ]
    assert texts(memory.conversation(JANE).context("dinner").records) == ["peanuts", "shellfish"]


def test_a_state_stays_when_its_slot_is_given_many_values(memory, chat):
    tell(chat, state("allergies", "peanuts"))
    memory.admin(DANA).set_policy(MANY)
    assert outcomes(tell(chat, state("allergies", "latex"), message="latex")) == ["added"]
    assert texts(chat.context("dinner").records) == ["peanuts", "latex"]


def test_two_members_may_replace_one(memory, chat):
    tell(chat, member("pet", "cat"))
    changes = tell(chat, member("pet", "fish"), member("pet", "bird"), links={"cat": "ends"})
    assert (outcomes(changes), current(memory, JANE)) == (["superseded", "added"], ["bird", "fish"])


def test_symbols_tell_names_apart_but_spell_no_events_key(memory, chat):
    (trip,) = tell(chat, event("Trip"))
    for name in ("C++ level", "C# level", "C level", trip.record.key):
        assert outcomes(tell(chat, state(name, name))) == ["added"]
    assert len(current(memory, JANE)) == 5


@pytest.mark.parametrize(
    ("fact", "outcome"),
    [
        (event("Trip", date="2026-03-01T10:00:00"), "added"),
        (event("Trip", date="2026-03"), "held"),
        (event("Trip", date=2026), "held"),
        (state("city", "Paris", date="soon", ended=None), "added"),
        ({**state("city", "Paris", sure="True"), "kind": " State"}, "added"),
        (state("city", "Paris", sure=None), "held"),
        (state("city", "Paris", sure="maybe"), "held"),
    ],
)
def test_a_sloppy_field_costs_no_other_fact(chat, fact, outcome):
    assert outcomes(tell(chat, ACME, fact)) == ["added", outcome]


@pytest.mark.parametrize(("relation", "outcome"), [("Ends", "retracted"), ("over?", "held"), (None, "held")])
def test_a_sloppy_relation(chat, relation, outcome):
    tell(chat, ACME)
    assert outcomes(tell(chat, {**ACME, "ended": True}, links={"Acme": relation})) == [outcome]


@pytest.mark.parametrize(
    "wrong", [{"kind": "secret"}, {"ended": "secret"}, {"name": None}, {"text": ["secret"]}]
)
def test_an_unreadable_field_is_named_without_its_value(chat, wrong):
    with pytest.raises(ExtractionError, match=rf"facts\.1\.{next(iter(wrong))} ") as raised:
        remember(chat, "hi", llm=lambda _: json.dumps({"facts": [ACME, ACME | wrong]}))
    assert "secret" not in str(raised.value)


def test_restating_an_old_fact_reinforces_and_renews_it(open_memory, clock):
    memory = open_memory({"actions": {"pay": {"max_age_days": 30}}})
    chat = memory.conversation(JANE)
    chat.get(tell(chat, ACME)[0].record.id)
    clock.now += timedelta(days=31)
    assert chat.authorize("pay").rule == "action.too_old"
    records = [tell(memory.conversation(JANE), ACME)[0].record for _ in range(2)]
    assert [(record.repeats, record.version) for record in records] == [(1, 1), (2, 1)]
    assert chat.authorize("pay")
