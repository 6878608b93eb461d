import pytest

from governed_memory.kernel import facts
from governed_memory.kernel.decisions import PERMITTED, Cause, Rule, Verdict, decide
from governed_memory.kernel.labels import Label, Status, Trust


def decided(verdict, *rules, monitor=False):
    return decide(verdict, [Cause(rule, "Why.") for rule in rules], monitor=monitor)


@pytest.mark.parametrize(
    ("writer", "retracts", "levels"),
    [
        (Trust.TRUSTED, False, ["trusted"]),
        (Trust.UNVERIFIED, False, ["trusted", "unverified"]),
        (Trust.UNTRUSTED, False, ["trusted", "unverified", "untrusted"]),
        *((writer, True, ["trusted", "unverified", "untrusted"]) for writer in Trust),
    ],
)
def test_only_a_retraction_reads_facts_below_its_own_trust(writer, retracts, levels):
    floor = facts.floor_for(writer, retracts=retracts)
    assert floor.levels == [level for level in Trust if floor.admits(level)] == levels


def test_only_an_active_trusted_record_is_evidence():
    counted = [
        (status, trust) for status in Status for trust in Trust if facts.counts_as_evidence(status, trust)
    ]
    assert counted == [(Status.ACTIVE, Trust.TRUSTED)]


@pytest.mark.parametrize(
    ("screened", "taints"),
    [
        (PERMITTED, False),
        (decided(Verdict.WITHHOLD, Rule.PURPOSE_SOURCES), False),
        (decided(Verdict.WITHHOLD, Rule.PURPOSE_SOURCES, Rule.TRUST_FLAGGED), True),
        (decided(Verdict.WITHHOLD, Rule.TRUST_FLAGGED, monitor=True), True),
    ],
)
def test_a_flagged_message_taints_its_facts_even_in_monitor_mode(screened, taints):
    assert facts.taints_its_facts(screened) is taints


def test_only_sensitive_labels_stop_a_write_back():
    assert facts.objection_to_sharing(Label(frozenset({"import"}))) is None
    objection = facts.objection_to_sharing(Label(sensitivity=frozenset({"phone", "email"})))
    assert objection.stop == "sensitive" and "email, phone" in objection.reason


@pytest.mark.parametrize(
    ("write", "recall", "stop", "rule"),
    [
        (PERMITTED, PERMITTED, None, None),
        (decided(Verdict.DENY, Rule.SENSITIVE_DENIED), None, "sensitive", "sensitive.denied"),
        (decided(Verdict.HOLD, Rule.SPACE_SENSITIVE), PERMITTED, "sensitive", "space.sensitive"),
        (decided(Verdict.DENY, Rule.SPACE_MEMBERSHIP), None, "permission", "space.membership"),
        (PERMITTED, decided(Verdict.WITHHOLD, Rule.TRUST_FLAGGED), "permission", "trust.flagged"),
        (PERMITTED, decided(Verdict.WITHHOLD, Rule.TRUST_FLAGGED, monitor=True), None, None),
        (
            decided(Verdict.HOLD, Rule.SPACE_PRIVATE_READ),
            decided(Verdict.WITHHOLD, Rule.TRUST_FLAGGED),
            "permission",
            "space.private_read",
        ),
    ],
)
def test_the_first_gate_that_objects_stops_a_write_back(write, recall, stop, rule):
    objection = facts.objection_in(write, recall)
    assert ((objection.stop, objection.decision.rule) if objection else (None, None)) == (stop, rule)
