"""Finding reviews, records and events; quarantine's notes; rows kept from an erasure; a policy's history."""

from dataclasses import replace
from datetime import timedelta

import pytest
from starlette.testclient import TestClient

from fastapi_governed_memory import Client, create_app
from governed_memory import Conflict, InvalidInput, NotFound, PolicyError, verify_statement
from governed_memory.engine import events, queues
from integrations_tests.support import BOB, DANA, JANE, texts


@pytest.fixture(params=["library", "http"])
def dana(request, memory, admin):
    if request.param == "library":
        return admin
    secret = admin.create_key(users=["dana"], roles=["admin"]).secret
    return Client("http://testserver", secret, http=TestClient(create_app(memory, console=False))).admin()


def test_reviews_are_filtered_and_paged(dana, memory, chat, monkeypatch):
    monkeypatch.setattr(queues, "_BATCH", 2)
    dana.set_policy({"actions": {"refund": {"otherwise": "review"}}})
    ids = [memory.conversation(BOB).write(f"Note {n}", key=f"k{n}", hold=True).review_id for n in range(5)]
    chat.observe("email")
    refund = chat.authorize("refund", {"to": "Zoë"}).review_id

    def found(*status, **wanted):
        listing = dana.reviews(*status, **wanted)
        return [review.id for review in listing], listing.total

    assert found() == ([*ids, refund], 6)
    assert found(limit=3, offset=1) == (ids[1:4], 6)
    assert found(user="bob", newest_first=True, limit=1) == (ids[-1:], 5)
    assert found(kind="action") == found(containing="ZOË refund") == found(user="jane") == ([refund], 1)
    assert found(containing="note k3") == ([ids[3]], 1) and found(user="nobody") == ([], 0)
    dana.approve(ids[0]), dana.approve(refund), chat.authorize("refund", {"to": "Zoë"})
    assert found(["spent", "approved"]) == ([ids[0], refund], 2)


def test_a_long_queue_takes_the_lock_a_batch_at_a_time(admin, chat):
    chat.write_many([{"text": "New", "key": f"k{n}"} for n in range(250)], hold=True, index=False)
    assert len(admin.reviews()) == 250
    assert [len(event.body["reviews"]) for event in admin.events(call="reviews")] == [100, 100, 50]


def test_a_review_keeps_who_decided_it_when_and_why_off_the_chain(dana, admin, chat, clock):
    id = chat.write("New", key="a", hold=True).review_id
    clock.now += timedelta(minutes=5)
    dana.reject(id, "Sounds like fraud")
    review = dana.review(id)
    assert (review.decided_by, review.decided_at, review.note) == ("dana", clock.now, "Sounds like fraud")
    assert "fraud" not in str(admin.events()) and "dana" not in str(admin.export("jane"))


def test_records_come_with_their_author_and_why_they_are_withheld(dana, admin, chat, memory):
    chat.write("Old", key="plan", source="user")
    chat.write("Gold", key="plan", source="user")
    chat.write("Shared", source="user", audience="team:cx")
    chat.write("Pay me", source="email")
    memory.conversation(BOB).write("Bob's", source="user")
    found = dana.records(user="jane")
    assert [(each.text, each.author, each.recall.rule) for each in found] == [
        ("Pay me", "jane", "trust.untrusted"),
        ("Shared", "jane", "permitted"),
        ("Gold", "jane", "permitted"),
    ]
    assert admin.events(last=1)[0].records == tuple(each.id for each in found)
    assert texts(dana.records(user="jane", withheld=True)) == ["Pay me"]
    assert dana.records(user="jane", purpose="sales", withheld=True, limit=1).total == 3
    assert (
        texts(dana.records(audience="team:cx"))
        == texts(dana.records(user="jane", containing="SHAR"))
        == ["Shared"]
    )
    assert not memory.admin(replace(DANA, tenant="globex")).records(user="jane")
    with pytest.raises(InvalidInput, match="Name a user"):
        dana.records(audience="user")


def test_a_record_with_a_list_of_readers_is_found_under_each_of_them(admin, memory):
    loader = memory.conversation(replace(JANE, user="loader", teams=["hr", "legal"], roles=["publisher"]))
    loader.write("Severance", source="system", audience=["team:hr", "user:bob"])
    loader.write("Contracts", source="system", audience=["team:hr", "team:legal"])
    assert (
        texts(admin.records(audience="team:hr"))
        == texts(admin.records(user="loader"))
        == ["Contracts", "Severance"]
    )
    assert texts(admin.records(user="bob")) == ["Severance"] and not admin.records(user="jane")
    assert texts(admin.records(audience="team:legal")) == ["Contracts"]


def test_each_reason_of_a_quarantine_is_kept_until_its_release(dana, memory, chat):
    root = chat.write("Root", source="user")
    child = chat.write("Child", parents=[root.id])
    for reason in ("A lie", "A lie", None):
        dana.quarantine(root.id, reason)
    memory.admin(replace(DANA, user="erin")).quarantine(root.id, "Confirmed")
    (found,) = dana.quarantines()
    assert [(each.by, each.reason) for each in found.notes] == [
        ("dana", "A lie"),
        ("dana", None),
        ("erin", "Confirmed"),
    ]
    assert found.record.quarantine_reason == "A lie" and dana.lineage(child.id).quarantines == (found,)
    dana.release(root.id)
    assert dana.quarantines() == []
    dana.quarantine(root.id)
    dana.erase(dana.plan_erasure(ids=[root.id], keep=[child.id]).id, idempotency_key="1")
    assert [(each.id, each.record) for each in dana.quarantines()] == [(root.id, None)]


@pytest.mark.parametrize("change", ["write", "delete"])
def test_a_review_waits_out_a_quarantine(admin, chat, memory, change):
    record, asker = chat.write("Old", key="a", source="user"), memory.conversation(JANE)
    held = asker.write("New", key="a", hold=True) if change == "write" else asker.delete(key="a", hold=True)
    admin.quarantine(record.id)
    assert "was quarantined" in admin.review(held.review_id).obstacle
    with pytest.raises(Conflict, match="release the quarantine"):
        admin.approve(held.review_id)
    admin.release(record.id)
    assert (
        admin.review(held.review_id).obstacle is None and admin.approve(held.review_id).status == "approved"
    )


def test_events_are_found_by_person_verdict_call_and_time(dana, admin, memory, chat, clock, monkeypatch):
    monkeypatch.setattr(events, "_WINDOW", 2)
    bob, start = memory.conversation(BOB), clock.now
    chat.write("Pay me", source="email")
    memory.conversation(JANE).list()
    clock.now += timedelta(days=1)
    bob.observe("email")
    denials = [bob.authorize("refund").event for _ in range(5)]

    def found(**wanted):
        return [event.seq for event in dana.events(**wanted)]

    assert found(call="refund") == found(verdict="deny") == found(user="bob", call="authorize") == denials
    assert found(verdict="deny", last=3) == denials[2:] and found(verdict="deny", last=99) == denials
    assert (
        found(verdict="deny", before=denials[2], last=1)
        == found(verdict="deny", after=denials[0], limit=1)
        == denials[1:2]
    )
    assert [event.operation for event in dana.events(verdict="withhold")] == ["list"]
    assert found(call="write", since=start, until=clock.now) and not found(call="write", since=clock.now)
    assert not found(call="refund", until=clock.now) and not found(user="nobody")
    pseudonym = dana.events(verdict="deny")[0].actor
    admin.erase(admin.plan_erasure(subject="bob").id, idempotency_key="1")
    assert found(user=pseudonym, call="refund") == denials and not found(user="bob")


def test_a_plan_leaves_out_what_is_to_be_kept(dana, memory, chat):
    chat.write("Likes tea", source="user")
    theirs = memory.conversation(BOB).write("Jane complained", subjects=["jane"])
    memory.conversation(BOB).write("Follow up", parents=[theirs.id])
    plan = dana.plan_erasure(subject="jane", keep=[theirs.id], include_lineage=True)
    assert (
        plan.person and texts(plan.records) == ["Likes tea"] and texts(plan.related_records) == [theirs.text]
    )
    assert (
        dana.erasure_plan(plan.id) == plan and dana.plan_erasure(**plan.selected_by).records == plan.records
    )
    assert dana.erase(plan.id, idempotency_key="1").left["records"] == 1
    assert texts(memory.conversation(BOB).list()) == ["Jane complained", "Follow up"]
    with pytest.raises(Conflict, match="carried out"):
        dana.erasure_plan(plan.id)
    with pytest.raises(NotFound):
        dana.plan_erasure(subject="bob", keep=["mistyped"])


def test_a_receipt_signs_its_reference_and_operator_but_no_name(dana, chat):
    chat.write("Likes tea", source="user")
    plan = dana.plan_erasure(subject="jane")
    with pytest.raises(InvalidInput, match="person's name"):
        dana.erase(plan.id, idempotency_key="1", reference="Jane's request")
    document = dana.erase(plan.id, idempotency_key="1", reference="DSR-9").document
    assert (document["reference"], document["operator"]) == ("DSR-9", dana.events(call="erase")[0].actor)
    assert verify_statement(document, dana.public_key()) and "dana" not in str(document)
    assert [receipt.operator_name for receipt in dana.receipts()] == ["dana"]


def test_a_policy_has_a_history_and_is_set_only_over_the_version_that_was_read(dana, memory, tmp_path):
    (file := tmp_path / "policy.toml").write_text('# For a week\nmode = "monitor"\n')
    dana.set_policy(file, note="A trial", if_version=0)
    with pytest.raises(Conflict, match="at version 1, not 0"):
        dana.set_policy({}, if_version=0)
    with pytest.raises(PolicyError, match="does not say the same"):
        dana.set_policy({}, toml=file.read_text())
    assert dana.policy().monitor and not dana.set_policy(None, if_version=1).monitor
    first, second = dana.policy_history()
    assert (first.version, first.toml, first.note, first.by) == (1, file.read_text(), "A trial", "dana")
    assert second.settings is None and dana.set_policy(first.settings).monitor
    assert memory.admin(replace(DANA, tenant="globex")).policy_history() == []
