"""The read gate's table, and its invariants over seeded random cases."""

from dataclasses import replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from governed_memory import Denied, GovernedMemory, Policy, Principal, Status
from governed_memory.kernel.labels import Label, Standing
from governed_memory.kernel.reads import Reader, Relation, as_read, may_read
from integrations_tests.kernel.test_change_gate import relations, standings
from integrations_tests.kernel.test_labels import PURPOSES, labels, policies
from integrations_tests.support import hashed_words

USER, WEB = Label(frozenset({"user"})), Label(frozenset({"web"}))
NO_PEERS = {"sources": {"untrusted": ["@peer"]}}


@pytest.mark.parametrize(
    ("standing", "relation", "policy", "rule"),
    [
        (Standing(USER), {}, {}, "permitted"),
        (Standing(WEB), {}, {}, "trust.untrusted"),
        (Standing(WEB), {"own": True}, {}, "permitted"),
        (Standing(WEB, endorsed=True), {}, {}, "permitted"),
        (Standing(replace(USER, flagged=True)), {}, {}, "trust.flagged"),
        (Standing(replace(USER, purposes=frozenset({"sales"}))), {"own": True}, {}, "purpose.mismatch"),
        (Standing(USER), {}, {"purposes": {"support": {"sources": ["crm"]}}}, "purpose.sources"),
        (Standing(USER, quarantines=frozenset("q")), {"own": True}, {}, "record.quarantined"),
        (Standing(USER), {"expired": True, "own": True}, {}, "record.expired"),
        (Standing(USER), {"by_peer": True}, {}, "permitted"),
        (Standing(USER), {"by_peer": True}, NO_PEERS, "trust.untrusted"),
        (Standing(Label(frozenset({"system"}))), {"by_peer": True}, NO_PEERS, "permitted"),
        (Standing(USER, Status.HELD), {}, {}, None),
        (Standing(USER, Status.HELD), {"own": True}, {}, "permitted"),
        (Standing(USER, Status.SUPERSEDED), {}, {}, None),
    ],
)
def test_reads(standing, relation, policy, rule):
    decision = may_read(Reader(Policy.model_validate(policy), "support"), standing, Relation(**relation))
    assert (None if decision is None else decision.rule) == rule


@given(policies, st.sampled_from([*PURPOSES, None]), standings, relations, labels)
def test_more_taint_never_makes_a_record_readable(policy, purpose, standing, relation, more):
    reader = Reader(policy, purpose)
    if may_read(reader, replace(standing, label=standing.label.join(more)), relation):
        assert may_read(reader, standing, relation)


@given(standings, relations)
def test_a_reader_gets_at_least_the_records_label(standing, relation):
    read = as_read(standing, relation).label
    assert read.join(standing.label) == read


callers = st.builds(
    Principal,
    st.sampled_from(["jane", "bob"]),
    tenant=st.sampled_from(["acme", "globex"]),
    agent=st.sampled_from([None, "bot"]),
    teams=st.lists(st.sampled_from(["cx", "hr"]), max_size=2),
    roles=st.just(["publisher"]),
)


@settings(max_examples=20)
@given(st.lists(callers, min_size=2, max_size=3))
def test_no_read_crosses_a_space(principals):
    def space(who, audience):
        return who.tenant, audience, who.user if audience == "user" else None

    with GovernedMemory(":memory:", embedder=hashed_words, scanners=[]) as memory:
        spaces = {
            memory.conversation(who).write("A note", key=f"k{at}", audience=audience).id: space(who, audience)
            for at, who in enumerate(principals)
            for audience in who.audiences
        }
        for who in principals:
            chat, own = memory.conversation(who), {space(who, audience) for audience in who.audiences}
            expected = {id for id, where in spaces.items() if where in own}
            assert {hit.record.id for hit in chat.search("note", k=50)} == expected
            assert {record.id for record in chat.list()} == expected
            assert {record.id for record in chat.get_many(list(spaces)) if record} == expected
            assert {record.id for id in spaces for record in chat.history(id)} == expected
            for audience in {"team:cx", "team:hr", "agent:bot"} - set(who.audiences):
                with pytest.raises(Denied, match=r"space\.membership"):
                    chat.list(audience=audience)
