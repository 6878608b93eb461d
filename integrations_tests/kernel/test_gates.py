"""Conditions of the gates that the tests of whole operations do not tell apart."""

import pytest

from governed_memory import Policy, Principal, Status
from governed_memory.kernel.access import may_use_space
from governed_memory.kernel.labels import Label, Standing, Taint, Trust
from governed_memory.kernel.reads import Reader, Relation, may_be_recalled, may_read
from governed_memory.kernel.remedies import describe_doubt, to_reach, toml_key
from governed_memory.kernel.write_labels import Claim, label_write

JANE = Principal("jane")
POLICY = Policy()


def test_everyone_reads_the_tenants_space():
    assert may_use_space(JANE, "tenant", writing=False)
    assert not may_use_space(JANE, "tenant", writing=True)


@pytest.mark.parametrize(("audience", "cure"), [("team:cx", 'team "cx"'), ("agent:bot", 'agent "bot"')])
def test_an_outsider_is_told_what_membership_takes(audience, cure):
    assert cure in may_use_space(JANE, audience, writing=False).remedy


@pytest.mark.parametrize("status", list(Status))
def test_history_shows_only_what_was_once_current(status):
    decision = may_read(Reader(POLICY, None, include_history=True), Standing(Label(), status), Relation())
    assert bool(decision) == (status in ("active", "superseded", "retracted"))


def test_history_shows_a_record_that_the_readers_held_change_shadows():
    standing, shadowed = Standing(Label()), Relation(shadowed=True)
    assert may_read(Reader(POLICY, None), standing, shadowed) is None
    assert may_read(Reader(POLICY, None, include_history=True), standing, shadowed)


def test_a_record_born_in_quarantine_cannot_be_recalled():
    assert may_be_recalled(POLICY, Standing(Label(), quarantines=frozenset("q"))).rule == "record.quarantined"


def test_a_label_with_no_purpose_is_still_judged_by_its_trust():
    assert may_be_recalled(POLICY, Standing(Label(frozenset({"web"}), frozenset()))).rule == "trust.untrusted"


def test_in_monitor_mode_a_write_with_no_purpose_left_keeps_its_own():
    claim, inherited = Claim("user", frozenset({"*", "sales"})), Taint(Label(purposes=frozenset()))
    taint, decision = label_write(Policy(mode="monitor"), "support", claim, inherited)
    assert (taint.label.purposes, decision.would) == ({"*"}, "deny")


@pytest.mark.parametrize(
    ("origin", "flagged", "doubt", "cure"),
    [
        ("web", False, 'from ["web"]', '[sources] trusted = ["web"]'),
        ("tool:look_up", False, 'from ["tool:look_up"]', '[tools] look_up = "system"'),
        ("unguarded", False, 'from ["unguarded"]', "write with a source"),
        ("user", True, "injection scanner", "endorse"),
    ],
)
def test_each_doubt_is_named_with_its_cure(origin, flagged, doubt, cure):
    label = Label(frozenset({origin, "system"}), flagged=flagged)
    assert doubt in describe_doubt(POLICY, label, Trust.TRUSTED)
    assert cure in to_reach(POLICY, label, Trust.TRUSTED)


def test_a_suggested_key_is_quoted_when_toml_needs_that():
    assert [toml_key("send_email"), toml_key("db.*")] == ["send_email", '"db.*"']
