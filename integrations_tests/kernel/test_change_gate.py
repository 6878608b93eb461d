"""The gate for changes, as tables of cases and as invariants over seeded random ones."""

from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from governed_memory import Policy, Principal, Rule, Status
from governed_memory.kernel.changes import Key, Removal, Version, Write, may_remove, may_write
from governed_memory.kernel.decisions import Cause, Verdict, decide
from governed_memory.kernel.labels import Label, Standing, Taint
from governed_memory.kernel.reads import Relation
from governed_memory.kernel.reviews import EarlierReview, ReviewKind, ReviewStatus, may_approve, may_hold
from governed_memory.kernel.write_labels import Claim, inherit, label_write
from integrations_tests.kernel.test_labels import SOURCES, labels, policies, served, sets, taints

JANE, PUBLISHER = Principal("jane"), Principal("jane", roles=["publisher"])
CONFIRM = {"slots": {"k": {"confirm": True}}}


def seen(*origins, **more):
    return Taint(Label(frozenset(origins)), **more)


def stored(origin="user", status=Status.ACTIVE, quarantines=(), **more):
    standing = Standing(Label(frozenset({origin})), status, quarantines=frozenset(quarantines))
    return Version(standing, **{"text": "old", "key": "k", "source": origin} | more)


def write(origin="user", text="new", **more):
    return Write(seen(origin), origin, text=text, **more)


def removal(origin, kind="delete", status=Status.ACTIVE, **more):
    return Removal(seen(origin), origin, kind=ReviewKind(kind), named=Standing(Label(), status), **more)


@pytest.mark.parametrize(
    ("change", "last", "policy", "effect", "rule"),
    [
        (write(), None, {}, "store", "permitted"),
        (write(hold=True), None, {}, "hold", "review.requested"),
        (write("import"), stored(), {}, "store", "permitted"),
        (write("import"), stored(), {"spaces": {"protect_trusted": True}}, "hold", "version.less_trusted"),
        (write("import", audience="team:cx"), stored(), {}, "hold", "version.less_trusted"),
        (write("import", index=False), stored(), {}, "hold", "version.less_trusted"),
        (write("import", deadline=9), stored(), {}, "hold", "version.less_trusted"),
        (write("import", deadline=9), stored(deadline=9), {}, "store", "permitted"),
        (write("web"), stored(), {}, "hold", "version.less_trusted"),
        (write("web"), stored(), {"mode": "monitor"}, "store", "version.less_trusted"),
        (write("web"), stored(relation=Relation(expired=True)), {}, "store", "permitted"),
        (write(), stored(quarantines="q"), {}, "hold", "version.quarantined"),
        (write(audience="team:cx"), stored(published=True), {"mode": "monitor"}, "hold", "version.published"),
        (write(), stored(), CONFIRM, "hold", "slot.confirm"),
        (write(text="old"), stored(), {}, "store", "permitted"),
        (write(text="old"), stored(), CONFIRM, "reinforce", "version.repeat"),
        (write(text="old"), stored("import"), CONFIRM, "store", "permitted"),
        (write(text="old", has_key=False), stored(), {}, "reinforce", "version.repeat"),
        (write(text="old", has_key=False, hold=True), stored(), {}, "hold", "review.requested"),
        (write(text="old", reinforce=True), stored(), {}, "reinforce", "version.repeat"),
        (write(text="Old", reinforce=True), stored(), {}, "store", "permitted"),
        (write(text="old", reinforce=True), stored("import"), {}, "store", "permitted"),
        (write("web", text="old", reinforce=True), stored("web"), {}, "store", "permitted"),
    ],
)
def test_writes(change, last, policy, effect, rule):
    outcome = may_write(Policy.model_validate(policy), JANE, change, Key(last))
    assert (outcome.effect, outcome.decision.rule) == (effect, rule)


@pytest.mark.parametrize(("origin", "is_heeded"), [("user", True), ("web", False)])
def test_only_a_writer_who_could_replace_a_record_prolongs_or_confirms_it(origin, is_heeded):
    outcome = may_write(Policy(), JANE, write(origin, "old", reinforce=True), Key(stored()))
    assert (outcome.prolongs, outcome.confirms, outcome.reads) == (is_heeded, is_heeded, True)


SUPERSEDED, RETRACTED = stored(status=Status.SUPERSEDED), stored(status=Status.RETRACTED)


@pytest.mark.parametrize(
    ("change", "key", "effect"),
    [
        (removal("user"), Key(stored()), "retract"),
        (removal("user", "purge"), Key(stored()), "purge"),
        (removal("user", hold=True), Key(stored()), "hold"),
        (removal("import"), Key(stored()), "hold"),
        (removal("import"), Key(stored("import")), "retract"),
        (removal("import"), Key(stored("import"), [SUPERSEDED]), "hold"),
        (removal("import"), Key(stored("import"), [RETRACTED, SUPERSEDED]), "retract"),
        (removal("import", "purge"), Key(stored("import"), [RETRACTED]), "hold"),
        (removal("import"), Key(stored(relation=Relation(expired=True))), "retract"),
        (removal("web", status=Status.HELD), Key(None), "withdraw"),
        (removal("web", status=Status.HELD, by_id=True), Key(stored()), "withdraw"),
        (removal("web", status=Status.HELD), Key(stored()), "hold"),
        (removal("user", audience="team:cx"), Key(stored(published=True)), "hold"),
    ],
)
def test_removals(change, key, effect):
    assert may_remove(Policy(), JANE, change, key).effect == effect


@pytest.mark.parametrize(
    ("earlier", "expected"),
    [
        (None, ("hold", None)),
        (EarlierReview("r", ReviewStatus.OPEN, (Rule.SLOT_CONFIRM,)), ("hold", "r")),
        (EarlierReview("r", ReviewStatus.OPEN, (Rule.REVIEW_REQUESTED,)), ("hold", None)),
        (EarlierReview("r", ReviewStatus.LAPSED, (Rule.SLOT_CONFIRM,)), ("hold", None)),
        (EarlierReview("r", ReviewStatus.REJECTED, ()), ("deny", "r")),
    ],
)
def test_asking_again(earlier, expected):
    decision = may_hold(decide(Verdict.HOLD, [Cause(Rule.SLOT_CONFIRM, "")]), earlier)
    assert (decision.verdict, decision.review_id) == expected


@pytest.mark.parametrize(
    ("cause", "facts", "expected"),
    [
        (Rule.SLOT_CONFIRM, {"displaces": True}, (True, False)),
        (Rule.VERSION_LESS_TRUSTED, {"displaces": True}, (True, True)),
        (Rule.SLOT_CONFIRM, {"expired": True}, (False, False)),
        (Rule.SLOT_CONFIRM, {"held": stored(quarantines="q").standing}, (True, False)),
        (Rule.SLOT_CONFIRM, {"held": stored(quarantines="q").standing, "displaces": True}, (False, False)),
        (Rule.SLOT_CONFIRM, {"asker_quarantined": True, "displaces": True}, (False, False)),
        (Rule.VERSION_QUARANTINED, {"asker_quarantined": True, "displaces": True}, (True, False)),
    ],
)
def test_approving(cause, facts, expected):
    approval = may_approve([cause], **facts)
    assert (approval.decision.allowed, approval.endorses) == expected


audiences, principals = st.sampled_from(["user", "team:cx"]), st.sampled_from([JANE, PUBLISHER])
standings = st.builds(
    Standing, labels, st.just(Status.ACTIVE), st.booleans(), st.just(frozenset()) | sets("q")
)
relations = st.builds(Relation, st.booleans(), st.booleans(), st.booleans(), st.booleans())
versions = st.builds(Version, standings, relations, published=st.booleans(), text=st.sampled_from("ab"))
keys = st.builds(Key, versions, st.lists(st.just(SUPERSEDED) | st.just(RETRACTED), max_size=2))


@given(policies, st.sampled_from(SOURCES), taints, st.lists(taints, max_size=2), st.booleans())
def test_a_writes_label_holds_all_that_it_draws_on(policy, source, conversation, parents, flagged):
    inherited = inherit(policy, conversation, parents)
    written, decision = label_write(policy, None, Claim(source, flagged=flagged), inherited)
    for part in (conversation, *parents, policy.taint_from(source, flagged=flagged)):
        assert policy.trust(written.label).rank <= policy.trust(part.label).rank
        assert written.quarantines >= part.quarantines and written.audiences >= part.audiences
        assert written.label.sensitivity >= part.label.sensitivity
        assert not decision.allowed or served(written.label) <= served(part.label)


@given(policies, principals, taints, taints, audiences, keys, st.booleans())
def test_more_taint_never_lets_a_write_replace_more(policy, who, author, more, audience, key, index):
    cleaner = Write(author, "agent", audience, text="c", index=index)
    if may_write(policy, who, replace(cleaner, author=author.join(more)), key).effect == "store":
        assert may_write(policy, who, cleaner, key).effect == "store"


@given(policies, principals, taints, taints, audiences, keys, st.sampled_from(["delete", "purge"]))
def test_more_taint_never_removes_more(policy, who, author, more, audience, key, kind):
    cleaner = replace(removal("agent", kind, audience=audience), author=author)
    if may_remove(policy, who, replace(cleaner, author=author.join(more)), key).decision:
        assert may_remove(policy, who, cleaner, key).decision


@given(policies, taints, keys, st.sampled_from("ab"), st.booleans(), st.booleans())
def test_a_review_that_is_asked_for_is_always_given(policy, author, key, text, has_key, reinforce):
    asked = Write(author, "agent", hold=True, text=text, has_key=has_key, reinforce=reinforce)
    assert may_write(policy, JANE, asked, key).effect == "hold"
