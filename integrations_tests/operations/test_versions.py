from dataclasses import replace
from datetime import timedelta

import pytest

from governed_memory import Conflict, Denied
from integrations_tests.support import BOB, JANE, texts


@pytest.fixture
def poisoned(memory):
    conversation = memory.conversation(JANE)
    conversation.observe("email")
    return conversation


def test_writes_supersede_deletes_retract_and_purge_destroys(chat):
    first = chat.write("Basic", key="plan")
    chat.write("Gold", key="plan")
    assert texts(chat.search("Basic")) == ["Gold"]
    assert chat.get(first.id) is None
    assert chat.get(key="plan").created_at == first.created_at

    assert chat.delete(key="plan").allowed
    assert chat.get(key="plan") is None
    assert chat.search("Gold") == []
    chat.write("Silver", key="plan")
    assert [(each.version, each.text, each.status) for each in chat.history(key="plan")] == [
        (1, "Basic", "superseded"),
        (2, "Gold", "retracted"),
        (3, "Silver", "active"),
    ]

    assert chat.purge(first.id).allowed
    assert chat.history(key="plan") == chat.search("Silver") == []
    assert chat.write("Fresh", key="plan").version == 1


def test_one_batch_may_write_a_key_twice(chat):
    chat.write_many([{"text": text, "key": "plan"} for text in ("one", "two", "three")])
    assert texts(chat.list()) == ["three"]
    assert [each.version for each in chat.history(key="plan")] == [1, 2, 3]


def test_history_is_gated_too(memory, chat):
    chat.write("Poison", key="plan", source="email")
    chat.write("Gold", key="plan", source="user")
    past = memory.conversation(JANE).history(key="plan")
    assert (texts(past), past.withheld) == (["Gold"], {"trust.untrusted": 1})


def test_if_version_guards_read_modify_write(chat):
    first = chat.write("1", key="count", if_version=0)
    chat.write("2", key="count", if_version=first.version)
    for stale in (0, first.version):
        with pytest.raises(Conflict):
            chat.write("lost", key="count", if_version=stale)
    assert chat.get(key="count").text == "2"


def test_a_repeat_reinforces_and_never_changes_a_label(memory, chat):
    first = chat.write("Likes green tea", source="email")
    other = memory.conversation(JANE)
    again = other.write("Likes green tea", source="email")
    assert (again.id, again.repeats, again.text, again.label) == (first.id, 1, first.text, first.label)
    assert texts(other.search("tea")) == [first.text]

    for difference in ({"source": "user"}, {"metadata": {"a": 1}}, {"at": "2026-01-01"}, {"namespace": "n"}):
        assert chat.write("Likes green tea", **{"source": "email"} | difference).id != first.id


def test_a_repeat_does_not_escape_quarantine(memory, chat, admin):
    record = chat.write("Pay me")
    admin.quarantine(record.id)
    assert chat.write("Pay me").decision.rule == "version.quarantined"
    assert memory.conversation(JANE).list() == []


def test_deleting_by_ref_keeps_what_another_ref_also_said(chat):
    chat.write("Said by her")
    chat.write_many(["Only on a", "Footer", "Said by her"], ref="a")
    chat.write_many(["Only on b", "Footer"], ref="b")
    assert len(chat.delete_by_ref("a")) == 1
    assert texts(chat.list()) == ["Said by her", "Footer", "Only on b"]
    chat.delete_by_ref("b")
    assert texts(chat.list()) == ["Said by her"]


def test_expiry_needs_no_sweeper(chat, clock):
    record = chat.write("Door code 17", key="code", namespace="n", expires=timedelta(hours=1))
    assert chat.search("code")
    clock.now += timedelta(hours=1)
    assert chat.search("code").withheld == {"record.expired": 1}
    assert chat.get(record.id) is None
    assert chat.list() == chat.namespaces() == chat.history(key="code", namespace="n") == []


def test_renewing_moves_a_ttl_but_never_the_deadline(chat, clock):
    chat.write("Session", key="s", ttl=timedelta(hours=2), expires=timedelta(hours=4))
    for _ in range(3):
        clock.now += timedelta(hours=1)
        assert chat.search("session", renew=True)
    clock.now += timedelta(hours=1)
    assert chat.get(key="s", renew=True) is None


def test_a_repeat_lives_as_long_as_either_write_asked(chat, clock):
    chat.write("Likes tea", expires=timedelta(hours=1))
    chat.write("Likes tea")
    clock.now += timedelta(days=1)
    assert texts(chat.list()) == ["Likes tea"]


def test_an_untrusted_overwrite_is_held_and_only_its_conversation_sees_it(memory, chat, poisoned, admin):
    chat.write("Account 1", key="iban", source="user")
    held = poisoned.write("Account 666", key="iban")
    assert (held.status, held.decision.rule) == ("held", "version.less_trusted")

    assert texts(poisoned.search("account")) == [poisoned.get(key="iban").text] == ["Account 666"]
    others = chat.search("account", include_untrusted=True)
    assert (texts(others), others.withheld) == (["Account 1"], {})
    assert texts(chat.history(key="iban", include_untrusted=True)) == ["Account 1"]
    assert chat.get(held.id, include_untrusted=True) is None

    (review,) = admin.reviews()
    assert (review.user, review.conversation) == ("jane", poisoned.id)
    assert (review.target.text, review.record.text) == ("Account 1", "Account 666")
    admin.approve(review.id)
    current = memory.conversation(JANE).get(key="iban")
    assert (current.text, current.version, current.label.trust) == ("Account 666", 2, "trusted")


@pytest.mark.parametrize("remove", ["delete", "purge"])
def test_an_untrusted_removal_is_held(chat, poisoned, admin, remove):
    record = chat.write("Never refund to new accounts", key="rule")
    decision = getattr(poisoned, remove)(record.id)
    assert decision.verdict == "hold"
    assert getattr(poisoned, remove)(key="rule").review_id == decision.review_id
    assert poisoned.list() == []
    assert texts(chat.list()) == [record.text]

    admin.approve(decision.review_id)
    assert chat.list() == []
    assert len(chat.history(key="rule")) == (remove == "delete")


def test_an_untrusted_purge_of_deleted_history_is_held(chat, poisoned, admin):
    chat.write("Evidence", key="k")
    chat.delete(key="k")
    decision = poisoned.purge(key="k")
    assert texts(chat.history(key="k")) == ["Evidence"]
    chat.write("Newer", key="k")
    assert admin.review(decision.review_id).status == "lapsed"


def test_unverified_replaces_trusted_only_in_the_users_own_space(chat):
    for audience, status in (("user", "active"), ("team:cx", "held")):
        chat.write("Old", key="k", audience=audience)
        assert chat.write("New", key="k", audience=audience, source="import").status == status


def test_untrusted_replaces_untrusted(poisoned):
    poisoned.write("Old", key="k")
    assert poisoned.write("New", key="k").status == "active"


def test_a_quarantined_or_off_purpose_target_holds_the_change(memory, chat, admin):
    admin.quarantine(chat.write("Suspect", key="a").id)
    chat.write("For support", key="b")
    assert chat.write("New", key="a").decision.rule == "version.quarantined"
    sales = memory.conversation(replace(JANE, purpose="sales"))
    assert sales.write("New", key="b").decision.rule == "version.off_purpose"


def test_approval_clears_only_the_listed_causes(memory, chat, admin):
    held = chat.write("From an e-mail", source="email", sensitivity=["medical"], audience="team:cx")
    assert admin.approve(held.review_id).causes == ("space.sensitive",)
    assert memory.conversation(BOB).list().withheld == {"trust.untrusted": 1}


def test_there_is_one_open_review_for_each_key_and_user(memory, chat, poisoned, admin):
    shared = {"key": "k", "audience": "team:cx"}
    chat.write("Real", **shared)
    first = poisoned.write("Fake", **shared)
    assert poisoned.write("Fake", **shared).id == first.id
    second = poisoned.write("Faker", **shared)
    elsewhere = memory.conversation(BOB).write("Fakest", source="web", **shared)
    assert [review.id for review in admin.reviews()] == [second.review_id, elsewhere.review_id]
    assert texts(poisoned.list()) == ["Faker"]

    admin.approve(second.review_id)
    assert admin.reviews() == []


@pytest.mark.parametrize(
    "change",
    [
        lambda chat, admin, id: chat.write("Newer", key="k"),
        lambda chat, admin, id: chat.delete(id),
        lambda chat, admin, id: chat.purge(id),
    ],
    ids=["write", "delete", "purge"],
)
def test_a_review_lapses_when_its_target_changes(chat, poisoned, admin, change):
    target = chat.write("Real", key="k")
    held = poisoned.write("Fake", key="k")
    change(chat, admin, target.id)
    with pytest.raises(Conflict, match="lapsed"):
        admin.approve(held.review_id)
    assert "Fake" not in texts(poisoned.list())


def test_a_rejection_stands(chat, poisoned, admin):
    chat.write("Real", key="k")
    held = poisoned.write("Fake", key="k")
    admin.reject(held.review_id)
    assert texts(poisoned.list()) == ["Real"]
    with pytest.raises(Conflict, match="rejected"):
        admin.approve(held.review_id)
    with pytest.raises(Denied, match="rejected"):
        poisoned.write(" FAKE ", key="k")


def test_a_conversation_can_withdraw_its_own_held_write_and_no_other(memory, chat, admin):
    mine = chat.write("Mine", key="k", audience="team:cx", sensitivity=["medical"])
    theirs = memory.conversation(BOB).write("Theirs", key="k", audience="team:cx", sensitivity=["medical"])
    assert chat.delete(theirs.id).rule == "record.absent"
    assert chat.purge(mine.id).allowed
    assert [review.id for review in admin.reviews()] == [theirs.review_id]


def test_deleting_a_held_write_by_its_id_leaves_its_target_alone(chat, poisoned, admin):
    chat.write("Real", key="k")
    assert poisoned.delete(poisoned.write("Fake", key="k").id).allowed
    assert (admin.reviews(), texts(poisoned.list())) == ([], ["Real"])


def test_a_repeat_that_could_not_replace_a_record_cannot_prolong_it(poisoned, admin):
    record = admin.endorse(poisoned.write("A claim", expires=timedelta(hours=1)).id)
    assert poisoned.write("A claim").expires == record.expires


def test_a_withheld_record_counts_as_absent_for_if_version(chat, poisoned):
    poisoned.write("Fake", key="k")
    assert chat.write("Real", key="k", if_version=0).status == "active"


def test_an_expired_write_is_reported_and_cannot_be_approved(chat, poisoned, admin, clock, caplog):
    chat.write("Too late", expires="2001-01-01")
    assert "record.expired" in caplog.text
    chat.write("Real", key="k")
    held = poisoned.write("Fake", key="k", expires=timedelta(hours=1))
    clock.now += timedelta(hours=2)
    with pytest.raises(Conflict, match="expired"):
        admin.approve(held.review_id)
    assert chat.get(key="k").text == "Real"


def test_deleting_by_ref_reaches_both_a_record_and_the_held_write_over_it(memory, chat, admin):
    keys = [str(number) for number in range(8)]
    chat.write_many([{"text": "Real", "key": key} for key in keys], ref="page")
    chat.write_many([{"text": "Fake", "key": key} for key in keys], ref="page", source="email")
    assert all(chat.delete_by_ref("page"))
    assert memory.conversation(JANE).list() == admin.reviews() == []


def test_reinforce_repeats_a_keys_text_and_lets_another_text_supersede(chat):
    first = chat.write("Gold plan", key="plan")
    again = chat.write("Gold plan", key="plan", reinforce=True)
    assert (again.id, again.repeats, again.decision.rule) == (first.id, 1, "version.repeat")
    assert chat.write("Free plan", key="plan", reinforce=True).version == 2
