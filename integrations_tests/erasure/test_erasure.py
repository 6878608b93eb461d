import json
from dataclasses import replace
from datetime import timedelta

import pytest

from governed_memory import Conflict, Denied, InvalidInput, NotFound, Principal, verify_statement
from integrations_tests.erasure.support import erase, visible
from integrations_tests.support import BOB, DANA, JANE, texts

REVIEWER = Principal("rita", tenant="acme", roles=["reviewer"])


def test_a_person_goes_whole_and_others_stay(memory, chat, admin):
    chat.write_many(["Basic plan", "Gold plan"], key="plan")
    chat.state.put("history", b"hello")
    parent = memory.conversation(BOB).write("Jane called", subjects=["jane"], audience="team:cx")
    memory.conversation(BOB).write("Summary of the call", parents=[parent.id])
    memory.conversation(BOB).write("Likes tea")
    chat.search("plan")
    assert chat.write("Jane's idea", audience="team:cx").status == "held"

    plan = admin.plan_erasure(subject="jane")
    assert texts(plan.records) == [
        "Basic plan",
        "Gold plan",
        "Jane called",
        "Summary of the call",
        "Jane's idea",
    ]
    assert (plan.person, plan.conversations, len(plan.reviews)) == (True, ("ticket-1",), 1)
    assert visible(memory, JANE) == ["Gold plan", "Jane called"]

    receipt = admin.erase(plan.id, idempotency_key="dsar-17")
    assert receipt.complete
    assert set(receipt.records) == {record.id for record in plan.records}
    assert admin.export("jane")["pseudonym"] is None
    assert (visible(memory, JANE), visible(memory, BOB), admin.reviews()) == ([], ["Likes tea"], [])
    assert memory.conversation(JANE, id="ticket-1").state.get("history") is None
    assert admin.verify().ok


def test_the_receipt_is_signed_and_a_repeat_returns_it(chat, admin):
    chat.write("Prefers e-mail")
    plan = admin.plan_erasure(subject="jane")
    receipt = admin.erase(plan.id, idempotency_key="dsar-17")
    assert admin.erase(plan.id, idempotency_key="dsar-17") == receipt == admin.receipts()[0]
    assert verify_statement(json.loads(json.dumps(receipt.document)), admin.public_key())
    assert not verify_statement(receipt.document | {"records": []}, admin.public_key())
    assert "jane" not in json.dumps(receipt.document)


@pytest.mark.parametrize(
    ("selector", "gone"),
    [
        ({"source": "crm", "several_people": True}, ["Account 7", "Account 8"]),
        ({"ref": "page-1"}, ["Account 7"]),
        ({"metadata": {"order": {"$gt": 1}}}, ["Account 8"]),
        ({"query": "peanuts"}, ["Never send peanuts to this very particular customer"]),
        ({"source": "crm", "subject": "bob"}, ["Account 8"]),
    ],
)
def test_selectors(memory, chat, admin, selector, gone):
    chat.write("Account 7", source="crm", ref="page-1", metadata={"order": 1})
    chat.write("Never send peanuts to this very particular customer")
    memory.conversation(BOB).write("Account 8", source="crm", metadata={"order": 2})
    before = visible(memory, JANE) + visible(memory, BOB)
    assert erase(admin, **selector).person is None
    assert sorted(set(before) - {*visible(memory, JANE), *visible(memory, BOB)}) == gone


def test_an_id_takes_every_version_but_a_subject_spares_other_peoples(memory, chat, admin):
    old, _ = chat.write_many(["Basic plan", "Gold plan"], key="plan")
    assert len(erase(admin, ids=[old.id]).records) == 2
    team = memory.conversation(BOB)
    team.write("Jane is on call", key="rota", subjects=["jane"], audience="team:cx")
    team.write("Bob is on call", key="rota", subjects=["bob"], audience="team:cx")
    assert erase(admin, subject="jane").left["records"] == 1
    assert texts(team.history(key="rota")) == ["Bob is on call"]


def test_lineage_is_listed_and_goes_only_when_asked(memory, admin):
    shared = memory.conversation(JANE).write("The office moves", audience="team:cx")
    reader = memory.conversation(BOB, id="bobs")
    reader.get(shared.id)
    reader.write("We are moving")
    reader.state.put("history", b"The office moves")
    plan = admin.plan_erasure(ids=[shared.id])
    assert (texts(plan.related_records), plan.related_conversations) == (["We are moving"], ("bobs",))
    assert plan.conversations == ()

    assert erase(admin, subject="jane", include_lineage=True).left == {"records": 0, "conversations": 0}
    assert visible(memory, BOB) == []
    assert memory.conversation(BOB, id="bobs").state.get("history") is None


def test_descendants_go_though_a_record_between_them_was_purged(memory, chat, admin):
    team = memory.conversation(BOB)
    first = team.write("Jane called", subjects=["jane"], audience="team:cx")
    between = team.write("A summary", parents=[first.id], audience="team:cx")
    team.write("A digest", parents=[between.id])
    team.purge(between.id)
    own = chat.write("A private note")
    admin.approve(chat.write("The note, shared", parents=[own.id], audience="team:cx").review_id)
    chat.purge(own.id)
    assert visible(memory, BOB) == ["A digest", "Jane called", "The note, shared"]
    erase(admin, subject="jane")
    assert visible(memory, BOB) == []


def test_only_plans_that_name_the_person_go_with_them(admin):
    hers = [admin.plan_erasure(subject="jane", ref="r"), admin.plan_erasure(ref="crm/Jane_1")]
    janets = admin.plan_erasure(metadata={"user": "janet"})
    erase(admin, subject="jane")
    for plan in hers:
        with pytest.raises(Conflict, match="has changed"):
            admin.erase(plan.id, idempotency_key="k")
    assert admin.erase(janets.id, idempotency_key="k").complete


def test_a_held_delete_of_an_erased_record_lapses_and_other_reviews_stay(memory, chat, admin):
    targets = memory.conversation(BOB).write_many(["Limit 50", "Open at 9"], audience="team:cx")
    chat.observe("email")
    _, other = (chat.delete(target.id).review_id for target in targets)
    erase(admin, ids=[targets[0].id])
    assert [review.id for review in admin.reviews()] == [other]


def test_a_held_change_to_an_erased_record_goes_with_its_review(memory, admin):
    target = memory.conversation(BOB).write("Limit 50", key="limit", audience="team:cx")
    memory.conversation(JANE).write("Limit 5000", key="limit", audience="team:cx", source="email")
    assert len(erase(admin, ids=[target.id]).records) == 2
    assert (admin.reviews(), admin.reviews("lapsed")) == ([], [])


def test_what_had_used_an_erased_conversation_cannot_go_on(memory, chat, admin):
    unnamed = memory.conversation(JANE)
    unnamed.write("Prefers e-mail")
    chat.state.clear()
    erase(admin, subject="jane")
    for attempt in (lambda: chat.state.put("k", b"v"), lambda: unnamed.write("Prefers e-mail")):
        with pytest.raises(Denied, match=r"conversation\.erased"):
            attempt()
    with chat, pytest.raises(Denied, match=r"conversation\.erased"):
        memory.current_conversation(thread="nested").write("Prefers e-mail")
    assert admin.export("jane")["pseudonym"] is None

    memory.conversation(JANE, id="ticket-1").write("A new start")
    with pytest.raises(Denied, match=r"conversation\.erased"):
        chat.write("Prefers e-mail")


def test_a_conversation_whose_first_call_was_undone_does_not_look_erased(memory):
    chat = memory.conversation(JANE)
    with pytest.raises(NotFound):
        chat.write("Derived", parents=["nothing"])
    assert chat.write("Fine").status == "active"


@pytest.mark.parametrize("exact_below", [0, 1_000])
def test_another_memory_object_stops_serving_at_once(open_memory, chat, admin, exact_below):
    other = open_memory(exact_below=exact_below)
    record = chat.write("Jane is off sick", audience="team:cx", subjects=["jane"], sensitivity=[])
    other.warm(BOB)
    admin.endorse(record.id)
    before = texts(other.conversation(BOB).search("off sick"))
    erase(admin, subject="jane")
    assert (before, texts(other.conversation(BOB).search("off sick"))) == (["Jane is off sick"], [])


def test_sensitive_records_need_an_admin(memory, chat, admin):
    plain = chat.write("Prefers e-mail")
    chat.write("A diagnosis", sensitivity=["health"])
    reviewer = memory.admin(REVIEWER)
    assert erase(reviewer, ids=[plain.id]).complete
    plan = reviewer.plan_erasure(subject="jane")
    with pytest.raises(Denied, match="sensitive"):
        reviewer.erase(plan.id, idempotency_key="k")
    assert (plan.sensitive, visible(memory, JANE)) == (True, ["A diagnosis"])
    assert admin.erase(plan.id, idempotency_key="k").complete
    with pytest.raises(Denied, match=r"role\.required"):
        memory.admin(JANE).plan_erasure(subject="bob")


@pytest.mark.parametrize(
    ("selector", "cause"),
    [
        ({}, "empty"),
        ({"ids": []}, "empty"),
        ({"subject": " "}, "blank"),
        ({"metadata": {}}, "empty"),
        ({"subject": "*"}, "wildcard"),
        ({"source": "%"}, "wildcard"),
        ({"ref": ".*"}, "wildcard"),
        ({"ids": ["*"]}, "wildcard"),
        ({"metadata": {"user": "*"}}, "wildcard"),
        ({"metadata": {"user": {"$ne": "x"}}}, "wildcard"),
        ({"query": "anything", "min_score": 0}, "wildcard"),
    ],
)
def test_empty_and_wildcard_selectors_are_refused(admin, selector, cause):
    with pytest.raises(InvalidInput, match=cause):
        admin.plan_erasure(**selector)


def test_bad_plans_are_refused_by_name_and_erase_nothing(memory, chat, admin, clock):
    chat.write("Prefers e-mail", source="user")
    used = erase(admin, subject="nobody").plan
    plan = admin.plan_erasure(subject="jane")
    with pytest.raises(NotFound, match="no erasure plan"):
        memory.admin(replace(DANA, tenant="other")).erase(plan.id, idempotency_key="k")
    with pytest.raises(Conflict, match="different plan"):
        admin.erase(plan.id, idempotency_key=used)
    with pytest.raises(Conflict, match="another idempotency key"):
        admin.erase(used, idempotency_key="k")
    with pytest.raises(NotFound, match="1 of the ids"):
        admin.plan_erasure(ids=[plan.records[0].id, "mistyped"])
    clock.now += timedelta(minutes=15)
    with pytest.raises(Conflict, match="expired"):
        admin.erase(plan.id, idempotency_key="k")
    assert visible(memory, JANE) == ["Prefers e-mail"]


@pytest.mark.parametrize("selector", [{"subject": "jane"}, {"source": "user"}, {"query": "prefers"}])
@pytest.mark.parametrize(
    "change", [lambda chat: chat.write("Prefers tea", source="user"), lambda chat: chat.delete(key="k")]
)
def test_a_plan_is_refused_once_what_it_covers_has_changed(chat, admin, selector, change):
    chat.write("Prefers e-mail", source="user", key="k")
    plan = admin.plan_erasure(**selector)
    change(chat)
    with pytest.raises(Conflict, match="has changed"):
        admin.erase(plan.id, idempotency_key="k")
    assert texts(chat.history(key="k")) == ["Prefers e-mail"]


def test_export_holds_what_is_theirs_and_nothing_of_others(memory, chat, admin):
    chat.write_many(["Basic plan", "Gold plan"], key="plan")
    chat.write("The office moves", audience="team:cx")
    chat.observe("email", ref="msg-1")
    chat.state.put("history", "你好".encode(), namespace="chat")
    bobs = memory.conversation(BOB)
    bobs.write("Jane called", subjects=["jane"])
    bobs.write("Likes tea")

    document = json.loads(json.dumps(admin.export("jane")))
    records = [record["text"] for record in document["records"]]
    assert records == ["Basic plan", "Gold plan", "The office moves"]
    assert len(document["others_records"]) == 1
    (conversation,) = document["conversations"]
    assert conversation["state"] == [
        {"namespace": ["chat"], "key": "history", "text": "你好", "base64": "5L2g5aW9"}
    ]
    assert conversation["observed"][0]["ref"] == "msg-1"
    assert {event["actor"] for event in document["events"]} == {document["pseudonym"]}
    with pytest.raises(Denied):
        memory.admin(REVIEWER).export("jane")
