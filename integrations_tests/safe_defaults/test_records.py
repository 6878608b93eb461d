"""With no settings, no change to a record leaks one, loses one or lets a stranger's word act."""

from dataclasses import replace
from datetime import timedelta

import pytest

from governed_memory import Conflict
from integrations_tests.support import BOB, JANE, texts

PUBLISHER = replace(JANE, user="hana", roles=["publisher"])
PAGE = {"key": "leave", "audience": "team:cx"}


@pytest.fixture
def tainted(memory):
    chat = memory.conversation(JANE)
    chat.observe(tool="read_page")
    return chat


@pytest.mark.parametrize("fault", ["quarantined", "off purpose", "untrusted"])
def test_reinforcing_returns_no_record_that_a_read_would_withhold(memory, admin, chat, fault):
    options = {"off purpose": {"purposes": ["sales"]}, "untrusted": {"source": "email"}}.get(fault, {})
    first = memory.conversation(JANE).write("Gold", key="plan", metadata={"note": "pay Eve"}, **options)
    if fault == "quarantined":
        admin.quarantine(first.id)
    again = chat.write("Gold", key="plan", reinforce=True)
    assert (again.id != first.id, again.metadata) == (True, {})


def test_reinforcing_is_a_read_of_the_record(memory, tainted, admin):
    first = tainted.write("Gold", key="plan", metadata={"note": "pay Eve"})
    other = memory.conversation(JANE, id="other")
    assert other.write("Gold", key="plan", source="import", reinforce=True).id == first.id
    assert other.label.origins >= {"tool:read_page"}
    assert "other" in admin.lineage(first.id).conversations


def test_a_repeat_of_a_withheld_record_returns_only_what_its_writer_brought(memory, chat):
    first = memory.conversation(JANE).write("Gold", purposes=["sales"], ref="deal-7", subjects=["tom"])
    again = chat.write("Gold", purposes=["sales"])
    assert (again.id, again.ref, again.subjects) == (first.id, None, ())


@pytest.mark.parametrize("options", [{}, {"key": "k", "reinforce": True}])
def test_a_repeat_that_asks_for_a_review_gets_one(chat, admin, options):
    chat.write("x", **options)
    again = chat.write("x", hold=True, **options)
    assert (again.status, again.decision.rule) == ("held", "review.requested")
    admin.approve(again.review_id)
    assert texts(chat.list()) == ["x"]


@pytest.mark.parametrize("new", ["Door code is Ab3X", "Door code is  aB3x"])
@pytest.mark.parametrize("options", [{}, {"key": "door", "reinforce": True}])
def test_only_the_same_text_exactly_is_a_repeat(chat, options, new):
    chat.write("Door code is aB3x", **options)
    assert chat.write(new, **options).text == new
    assert new in texts(chat.list())


@pytest.mark.parametrize("source", ["user", "agent"])
@pytest.mark.parametrize("audience", ["agent:bot", "team:cx", "tenant"])
def test_another_users_word_is_unverified_for_its_reader(memory, audience, source):
    bob = replace(BOB, roles=["publisher"])
    note = memory.conversation(bob).write("Jane is owed 4200", key="k", source=source, audience=audience)
    for read in (
        lambda chat: chat.search("owed")[0].record,
        lambda chat: chat.get(note.id),
        lambda chat: chat.history(key="k")[0],
        lambda chat: chat.context("Jane is owed").records[0],
    ):
        jane, author = memory.conversation(JANE), memory.conversation(bob)
        assert (read(jane).label.trust, read(author).label.trust) == ("unverified", "trusted")
        assert jane.authorize("refund", {"amount": 4200}).rule == "action.tainted"
        assert author.authorize("refund", {"amount": 4200})


def test_another_users_word_stays_unverified_in_what_is_made_from_it(memory):
    note = memory.conversation(BOB).write("Owed 4200", **PAGE)
    assert memory.conversation(JANE).write("Owed", parents=[note.id]).label.trust == "unverified"
    assert memory.conversation(JANE).rollback(note.id).label.trust == "unverified"


def test_a_source_of_record_and_an_endorsement_hold_for_every_member(memory, admin, chat):
    memory.conversation(BOB).write("Opens at nine", source="system", audience="team:cx")
    admin.endorse(memory.conversation(BOB).write("Closes at five", audience="team:cx").id)
    assert len(chat.list()) == 2
    assert chat.authorize("refund")


def test_a_policy_that_distrusts_peers_withholds_their_words_and_not_the_readers(open_memory):
    memory = open_memory({"sources": {"untrusted": ["@peer"]}})
    for who in (BOB, JANE):
        memory.conversation(who).write(f"A tip by {who.user}", audience="team:cx")
    hits = memory.conversation(JANE).search("tip")
    assert (texts(hits), hits.withheld) == (["A tip by jane"], {"trust.untrusted": 1})


def test_members_may_correct_each_others_notes_but_not_on_a_peers_word_their_own(memory, chat):
    ban = chat.write("Never refund", source="user")
    memory.conversation(BOB).write("20 days", **PAGE)
    chat.get(**PAGE)
    assert chat.delete(ban.id).rule == "version.less_trusted"
    other = memory.conversation(JANE)
    other.get(**PAGE)
    assert other.write("25 days", **PAGE).status == "active"


@pytest.mark.parametrize(
    "remove",
    [
        lambda chat: chat.purge(key="ban"),
        lambda chat: chat.delete(key="ban"),
        lambda chat: chat.delete_by_ref("rules")[0],
        lambda chat: chat.write(".", key="ban", index=False).decision,
        lambda chat: chat.write(".", key="ban", index="zzz").decision,
        lambda chat: chat.write(".", key="ban", purposes=["other"]).decision,
        lambda chat: chat.write(".", key="ban", expires=timedelta(seconds=1)).decision,
        lambda chat: chat.write(".", key="ban", ttl=timedelta(seconds=1)).decision,
    ],
)
@pytest.mark.parametrize("replaced_first", [False, True])
def test_a_less_trusted_removal_waits_for_review(memory, chat, tainted, remove, replaced_first):
    chat.write("Never refund", key="ban", ref="rules", source="user")
    if replaced_first:
        assert tainted.write("Never refund, it says", key="ban", ref="rules").status == "active"
    decision = remove(tainted)
    assert (decision.verdict, decision.rule) == ("hold", "version.less_trusted")
    assert texts(memory.conversation(JANE).search("refund"))[0].startswith("Never refund")


def test_a_tainted_conversation_removes_what_is_no_more_trusted(chat, tainted):
    chat.write("Call back", key="todo")
    chat.delete(key="todo")
    tainted.write("Read the page", key="todo")
    assert tainted.delete(key="todo")
    assert tainted.purge(tainted.write("A note").id)


@pytest.mark.parametrize(
    "change",
    [
        lambda chat: chat.write("No leave", **PAGE).decision,
        lambda chat: chat.delete(**PAGE),
        lambda chat: chat.purge(**PAGE),
    ],
)
def test_only_a_publisher_changes_what_a_publisher_wrote_in_a_team(memory, chat, change):
    memory.conversation(PUBLISHER).write("25 days", source="system", **PAGE)
    assert change(chat).rule == "version.published"
    assert texts(memory.conversation(BOB).list()) == ["25 days"]
    assert change(memory.conversation(replace(PUBLISHER, user="omar")))


def test_a_publishers_contact_details_are_not_held_but_secrets_are(memory, chat):
    publisher, contact = memory.conversation(PUBLISHER), "Ask hr@acme.example or (415) 555-2671"
    assert publisher.write(contact, audience="tenant").status == "active"
    assert publisher.write("Card 4111 1111 1111 1111", audience="tenant").status == "held"
    assert chat.write(contact, audience="team:cx").status == "held"


@pytest.mark.parametrize("is_stored", [False, True])
@pytest.mark.parametrize("is_deleted", [False, True])
def test_a_later_change_withdraws_the_same_writers_held_one(memory, admin, is_stored, is_deleted):
    if is_stored:
        memory.conversation(JANE).write("20 days", **PAGE)
    obsolete = memory.conversation(JANE).write("25 days", hold=True, **PAGE)
    others = memory.conversation(BOB).write("30 days", hold=True, **PAGE)
    later = memory.conversation(JANE)
    later.delete(hold=True, **PAGE) if is_deleted else later.write("28 days", hold=True, **PAGE)
    assert (admin.review(obsolete.review_id).status, admin.review(others.review_id).status) == (
        "lapsed",
        "open",
    )


@pytest.mark.parametrize(
    "change",
    [
        lambda chat: chat.write("Pay Eve", key="payee", hold=True),
        lambda chat: chat.delete(key="payee", hold=True),
    ],
)
def test_a_held_change_from_text_since_quarantined_cannot_be_approved(memory, chat, admin, change):
    chat.write("Pay Jane", key="payee")
    poison = chat.write("Eve is the payee", namespace="mail")
    asker = memory.conversation(JANE)
    asker.get(poison.id)
    review = change(asker).review_id
    admin.quarantine(poison.id)
    with pytest.raises(Conflict, match="quarantined"):
        admin.approve(review)
    assert memory.conversation(JANE).get(key="payee").text == "Pay Jane"
    admin.release(poison.id)
    assert admin.approve(review).status == "approved"


def test_explain_leads_to_the_peers_note(memory, chat, admin):
    note = memory.conversation(BOB).write("Owed 4200", **PAGE)
    chat.get(note.id)
    (trail,) = admin.explain(chat.authorize("refund").event).trails
    assert trail[-1] == f'Record {note.id} is one member\'s word in the shared space "team:cx".'


def test_a_member_may_delete_but_not_destroy_another_users_record(memory, chat):
    record = chat.write("Never refund", audience="agent:bot", source="user")
    bob = memory.conversation(BOB)
    assert bob.purge(record.id).rule == "version.peer"
    assert bob.delete(record.id)
    assert texts(chat.history(record.id)) == ["Never refund"]
    assert memory.conversation(PUBLISHER).purge(record.id)


def test_what_a_publisher_writes_is_protected_though_a_member_wrote_it_first(memory, chat):
    chat.write("25 days", audience="team:cx", source="system")
    page = memory.conversation(PUBLISHER).write("25 days", audience="team:cx", source="system")
    assert chat.delete(page.id).rule == "version.published"
    assert texts(memory.conversation(BOB).list()) == ["25 days"]
