"""The action gate alone: its decisions, their effects, and what must hold for any input."""

import random
from dataclasses import asdict, replace

import pytest

from governed_memory import Policy, Principal, Rule, Status
from governed_memory.kernel.actions import ActionReview, Attempt, may_act
from governed_memory.kernel.demands import Fact, KeyRead, Version, facts_of_key
from governed_memory.kernel.evidence import Evidence, notes_of_content
from governed_memory.kernel.labels import Label, Taint
from governed_memory.kernel.reviews import ReviewStatus

JANE = Principal("jane")
NOW, HOUR = 1_800_000_000, 3_600
CLEAN = Taint()
TAINTED = Taint(Label(frozenset({"email"})))
QUARANTINED = replace(TAINTED, quarantines=frozenset({"q"}))
SMALL = {"amount": 5}
PAY = {"otherwise": "review", "always_allow": {"amount": {"max": 50}}}


def review(status, *causes, expires=NOW + HOUR):
    return ActionReview("rev", ReviewStatus(status), causes or (Rule.ACTION_TAINTED,), expires)


def ask(seen, rule=PAY, arguments=None, **attempt):
    policy = Policy.model_validate({"actions": {"pay": rule}, "tools": {"pay": "system"}})
    return may_act(policy, JANE, seen, Attempt("pay", arguments or {"amount": 900}, NOW, **attempt))


def effects(outcome):
    return {
        name: value for name, value in asdict(outcome).items() if value and name not in ("decision", "notes")
    }


OPENS, LAPSES = {"opens_review": True}, {"lapses_review": True}


@pytest.mark.parametrize(
    ("seen", "attempt", "decision", "expected"),
    [
        (CLEAN, {}, "allow action.trusted", {}),
        (CLEAN, {"is_tool": True}, "allow action.trusted", {"observes": "system"}),
        (CLEAN, {"arguments": SMALL}, "allow action.trusted", {}),
        (TAINTED, {"rule": {"privileged": False}}, "allow action.unprivileged", {}),
        (TAINTED, {"rule": {}, "is_tool": True}, "deny action.tainted", {}),
        (TAINTED, {"is_tool": True}, "hold action.tainted", OPENS),
        (TAINTED, {"arguments": SMALL}, "allow action.within_limits", {"uses_allowance": "pay"}),
        (TAINTED, {"arguments": SMALL, "allowances_used": {"pay": 1}}, "hold action.tainted", OPENS),
        (QUARANTINED, {"arguments": SMALL}, "hold action.tainted", OPENS),
        (TAINTED, {"arguments": SMALL, "rule": PAY | {"roles": ["finance"]}}, "deny action.roles", {}),
        (TAINTED, {"arguments": SMALL, "rule": PAY | {"sources": ["crm"]}}, "hold action.sources", OPENS),
        (CLEAN, {"rule": {"current": True}, "facts": [Fact(stale=True)]}, "deny action.stale", {}),
        (CLEAN, {"rule": {"current": True}, "facts": [Fact(expires=NOW)]}, "deny action.stale", {}),
        (TAINTED, {"was_paused": True}, "allow action.resumed", {"ends_pause": True}),
        (QUARANTINED, {"was_paused": True}, "hold action.tainted", OPENS),
        (TAINTED, {"review": review("open")}, "hold action.tainted", {}),
        (QUARANTINED, {"review": review("open")}, "hold action.tainted", LAPSES | OPENS),
        (CLEAN, {"review": review("open")}, "allow action.trusted", LAPSES),
        (CLEAN, {"review": review("open"), "is_tool": True}, "hold review.open", {}),
        (TAINTED, {"review": review("open"), "is_tool": True, "arguments": SMALL}, "hold review.open", {}),
        (TAINTED, {"review": review("approved")}, "allow review.approved", {"spends_approval": True}),
        (TAINTED, {"review": review("approved", expires=NOW)}, "hold action.tainted", LAPSES | OPENS),
        (QUARANTINED, {"review": review("approved")}, "hold action.tainted", LAPSES | OPENS),
        (CLEAN, {"review": review("approved")}, "allow action.trusted", LAPSES),
        (TAINTED, {"review": review("spent")}, "hold action.tainted", OPENS),
        (CLEAN, {"review": review("rejected"), "was_paused": True}, "deny review.rejected", {}),
    ],
)
def test_each_case_has_its_decision_and_effects(seen, attempt, decision, expected):
    outcome = ask(seen, **attempt)
    assert (f"{outcome.decision.verdict} {outcome.decision.rule}", effects(outcome)) == (decision, expected)


@pytest.mark.parametrize("status", list(ReviewStatus))
def test_a_decision_names_only_a_review_that_it_rests_on(status):
    named = ask(TAINTED, review=review(status)).decision.review_id
    assert named == ("rev" if status in ("open", "approved", "rejected") else None)


def typed(text):
    (note,) = notes_of_content(Policy(), "user", None, text, vouches=True)
    return Evidence(Policy(), [(note.channel, note.entry(1))])


def random_exposure(rng):
    origins = rng.sample(["user", "crm", "email", "tool:search"], rng.randint(0, 2))
    return Taint(
        Label(frozenset(origins), flagged=rng.random() < 0.1),
        quarantines=frozenset("q" * (rng.random() < 0.1)),
    )


def test_more_taint_never_allows_more():
    rng, turned = random.Random(17), 0
    options = [*PAY.items(), ("sources", ["user", "crm"]), ("roles", ["finance"]), ("current", True)]
    options.append(("arguments", {"amount": {"from": ["user"]}}))
    for _ in range(3_000):
        causes = rng.sample([Rule.ACTION_TAINTED, Rule.ACTION_SOURCES, Rule.ACTION_QUARANTINED], 2)
        case = {
            "rule": dict(rng.sample(options, rng.randint(0, 3))),
            "arguments": {"amount": rng.choice([5, 900])},
            "evidence": typed(rng.choice(["Pay 900", "Pay 7"])),
            "is_tool": rng.random() < 0.5,
            "was_paused": rng.random() < 0.1,
            "review": rng.choice([None, review(rng.choice(list(ReviewStatus)), *causes)]),
            "allowances_used": {"pay": rng.randint(0, 1)},
            "facts": [Fact(stale=rng.random() < 0.2)],
        }
        less = random_exposure(rng)
        before, after = (ask(seen, **case).decision for seen in (less, less.join(random_exposure(rng))))
        assert before.allowed or not after.allowed, case
        turned += before.allowed and not after.allowed
    assert turned > 100


def version(number, status, value, **rest):
    return Version(number, Status(status), value, NOW - 48 * HOUR, NOW - (10 - number) * HOUR, **rest)


OLD, NEW = version(1, "superseded", "Bob"), version(2, "active", "Eve")
DELETED = version(1, "retracted", "Bob", retired_at=NOW - HOUR, retracted_by="other")


@pytest.mark.parametrize(
    ("read", "last", "stale", "unconfirmed", "hours"),
    [
        ([NEW], NEW, False, False, 8),
        ([OLD], NEW, True, False, 8),
        ([OLD, NEW], NEW, False, False, 8),
        ([OLD], replace(NEW, writers=("mine",)), False, False, 8),
        ([OLD], replace(NEW, value="Bob"), False, False, None),
        ([DELETED], DELETED, True, False, 1),
        ([DELETED], replace(DELETED, retracted_by="mine"), False, False, None),
        ([version(3, "held", "Zed")], NEW, False, True, None),
        ([version(3, "rejected", "Eve")], NEW, False, False, 8),
    ],
)
def test_a_version_that_was_read_is_judged_by_how_its_key_stands(read, last, stale, unconfirmed, hours):
    fact = facts_of_key(KeyRead(read, last, history=[OLD, last]), {"mine"})[0]
    assert (fact.stale, fact.unconfirmed) == (stale, unconfirmed)
    assert fact.changed_at == (hours and NOW - hours * HOUR)
