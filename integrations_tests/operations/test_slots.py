from datetime import timedelta

import pytest

from governed_memory import Denied, Policy, PolicyError, load_policy
from governed_memory.engine.searches import Search
from integrations_tests.support import BOB, DANA, JANE, texts
from langgraph_governed_memory import GovernedStore

SLOTS = {
    "home_address": {"aliases": ["addr"]},
    "payee": {"aliases": ["pay to"], "confirm": True},
    "allergies": {"aliases": ["allergy"], "critical": True},
}


@pytest.fixture
def memory(open_memory):
    return open_memory({"slots": SLOTS, "critical": {"max_tokens": 20}})


def value(memory, key):
    record = memory.conversation(JANE).get(key=key)
    return record and record.text


def test_a_slot_is_matched_by_case_and_separators_and_never_by_likeness():
    policy = load_policy({"slots": SLOTS})
    for name in ("Home Address", "home-address", "homeAddress", "ADDR"):
        assert policy.slot(name) == ("home_address", policy.slots["home_address"])
    assert [policy.slot(name) for name in ("home_addresses", "home", "addr2", "")] == [None] * 4


@pytest.mark.parametrize(
    ("policy", "message"),
    [
        ({"slots": {"a": {"aliases": ["x y"]}, "b": {"aliases": ["X-Y"]}}}, "both claim"),
        ({"slots": {"a_b": {}, "AB": {}}}, "both claim"),
        ({"slots": {"a": {"aliases": ["-"]}}}, "only separators"),
        ({"slots": {"a": {"confrim": True}}}, "did you mean 'confirm'"),
        ({"critical": {"max_token": 1}}, "did you mean 'max_tokens'"),
        ({"conflicts": {"resolve": "rank"}}, "go together"),
        ({"conflicts": {"ranking": ["crm"]}}, "go together"),
        ({"actions": {"pay": {"min_confidence": 80}}}, "min_confidence"),
    ],
)
def test_a_policy_that_is_ambiguous_or_mistyped_is_refused(policy, message):
    with pytest.raises(PolicyError, match=message):
        load_policy(policy)


def test_settings_that_are_not_used_are_not_hashed():
    assert Policy().canonical == b"{}"
    assert load_policy({"actions": {"pay": {}}}).canonical == b'{"actions":{"pay":{}}}'


def test_a_conversation_knows_its_tenants_policy(chat, admin):
    admin.set_policy({"slots": {"other": {}}})
    assert list(chat.policy.slots) == ["other"]


def test_a_review_that_the_caller_asked_for_endorses_nothing(memory, chat, admin):
    held = chat.write("Acme", key="employer", source="import", hold=True)
    assert (held.decision.causes, value(memory, "employer")) == (("review.requested",), None)
    assert admin.approve(held.review_id).record.label.trust == "unverified"
    deletion = chat.delete(key="employer", hold=True)
    assert value(memory, "employer") == "Acme"
    admin.approve(deletion.review_id)
    assert value(memory, "employer") is None


def test_every_alias_addresses_the_one_key(chat):
    chat.write_many([{"text": "Oslo", "key": "Home Address"}, {"text": "Rome", "key": "addr"}])
    assert texts(chat.list()) == ["Rome"] == texts([chat.get(key="homeAddress")])
    assert texts(chat.history(key="home_address")) == ["Oslo", "Rome"]
    assert chat.get(key="addr", namespace="elsewhere") is None
    chat.delete(key="HOME-ADDRESS")
    assert chat.list() == []
    chat.purge(key="Addr")
    assert chat.history(key="home_address") == []


def test_a_key_from_before_the_slot_becomes_the_slot(open_memory, memory, chat):
    open_memory({}).conversation(JANE).write_many(
        [{"text": "Alice", "key": "pay to"}, {"text": "Nuts", "key": "allergy"}]
    )
    assert value(memory, "payee") == "Alice"
    assert chat.write("Mallory", key="Payee").decision.rule == "slot.confirm"
    assert texts(chat.search("weather", k=0)) == ["Nuts"]


def test_two_earlier_keys_stay_apart_until_one_is_deleted(open_memory, memory, chat):
    open_memory({}).conversation(JANE).write_many(
        [{"text": "Oslo", "key": "addr"}, {"text": "Rome", "key": "home_address"}]
    )
    assert (value(memory, "addr"), value(memory, "home_address")) == ("Oslo", "Rome")
    chat.delete(key="addr")
    chat.write("Bern", key="addr")
    assert texts(chat.list()) == ["Bern"]


def test_a_store_gets_its_keys_back_as_it_gave_them(memory):
    store = GovernedStore(memory, principal=JANE, source="user")
    store.put(("profile",), "Home Address", {"city": "Oslo"})
    assert [item.key for item in store.search(("profile",))] == ["Home Address"]
    item = store.get(("profile",), "addr")
    assert (item.key, item.value) == ("addr", {"city": "Oslo"})


CHANGES = {
    "write": lambda chat, _: chat.write("Mallory", key="PAY_TO").decision,
    "metadata": lambda chat, _: chat.write("Alice", key="payee", metadata={"bank": "other"}).decision,
    "delete": lambda chat, _: chat.delete(key="pay-to"),
    "delete by id": lambda chat, record: chat.delete(record.id),
    "delete by ref": lambda chat, _: chat.delete_by_ref("form")[0],
    "purge": lambda chat, _: chat.purge(key="payee"),
}


@pytest.mark.parametrize("change", CHANGES)
def test_a_change_to_a_confirmed_slot_waits(memory, chat, admin, change):
    first = chat.write("Alice", key="payee", ref="form")
    decision = CHANGES[change](chat, first)
    assert (decision.verdict, decision.causes) == ("hold", ("slot.confirm",))
    assert memory.conversation(JANE).get(key="payee").id == first.id
    admin.approve(decision.review_id)
    assert memory.conversation(JANE).get(first.id) is None


def test_neither_deleting_nor_expiring_gets_round_confirmation(chat, admin, clock):
    chat.write("Alice", key="payee", expires=timedelta(days=2))
    again = chat.write("Alice", key="payee", expires=timedelta(seconds=1))
    assert (again.decision.rule, again.expires) == ("version.repeat", clock.now + timedelta(days=2))
    clock.now += timedelta(days=3)
    assert chat.write("Mallory", key="payee").status == "held"
    assert chat.write("Alice", key="payee").status == "active"
    admin.approve(chat.delete(key="payee").review_id)
    assert [chat.write(name, key="payee").status for name in ("Mallory", "Alice")] == ["held", "held"]


def test_repeating_the_value_withdraws_ones_own_change(chat, admin):
    chat.write_many(["Alice", "Mallory", "Alice"], key="payee")
    assert (admin.reviews(), chat.get(key="payee").text) == ([], "Alice")


def test_the_user_can_vouch_for_a_value_that_came_untrusted(memory):
    memory.conversation(JANE).write("Alice", key="payee", source="email")
    memory.conversation(JANE).write("Alice", key="payee", source="user")
    assert value(memory, "payee") == "Alice"


@pytest.mark.parametrize("options", [{}, {"include_history": True}, {"as_of": "2999-01-01"}])
def test_a_critical_slot_comes_first_and_pages_repeat_nothing(chat, options):
    chat.write_many([f"note {number}" for number in range(5)])
    chat.write("note on nuts", key="Allergy")
    pages = [chat.search("note", 2, offset=offset, **options) for offset in (0, 2, 4, 6)]
    assert [len(page) for page in pages] == [3, 2, 1, 0]
    assert len({text for page in pages for text in texts(page)}) == 6
    assert [hit.critical for hit in pages[0]] == [True, False, False]
    assert texts(chat.search("weather", min_score=1, **options)) == ["note on nuts"]


@pytest.mark.parametrize("options", [{}, {"include_history": True}])
def test_a_critical_slot_obeys_the_gates_and_the_scope(memory, chat, options):
    def found(who=JANE, **scope):
        return texts(memory.conversation(who).search("weather", min_score=1, **scope, **options))

    chat.write("Nuts", key="allergies", namespace="me", metadata={"kind": "food"}, index=False)
    chat.write("Cats", key="allergies", namespace="son", metadata={"kind": "pet"})
    chat.write("Planted", key="allergies", namespace=("me", "too"), source="email")
    assert found() == ["Nuts", "Cats"]
    assert found(namespace="me") == found(filter={"kind": "food"}) == ["Nuts"]
    assert found(BOB) == found(audience="team:cx") == []


def test_critical_slots_over_their_budget_are_an_error(chat):
    with pytest.raises(Denied, match=r"slot\.budget"):
        chat.write("nut " * 30, key="allergies")
    chat.write_many([{"text": "nut " * 12, "namespace": each} for each in "ab"], key="allergies")
    with pytest.raises(Denied, match=r"slot.budget.*\[critical\] max_tokens"):
        chat.search("weather")
    assert len(chat.search("weather", namespace="a")) == 1


def test_a_critical_slot_that_keeps_changing_during_a_search_is_still_returned(open_memory, monkeypatch):
    memory = open_memory({"slots": SLOTS}, exact_below=0)
    writer, values, propose = memory.conversation(JANE), iter(["two", "three", "four"]), Search.propose
    writer.write("one", key="allergies")

    def propose_while_it_changes(search, views):
        if not search.is_locked:
            writer.write(next(values), key="allergies")
        return propose(search, views)

    monkeypatch.setattr(Search, "propose", propose_while_it_changes)
    assert texts(memory.conversation(JANE).search("weather", min_score=1)) == ["three"]


RANKED = {"sources": {"trusted": ["crm"]}, "conflicts": {"resolve": "rank", "ranking": ["crm", "user"]}}
SHARED = {"key": "plan", "audience": "team:cx"}


@pytest.mark.parametrize(
    ("resolve", "who", "source", "causes"),
    [
        ("newest", BOB, "agent", ()),
        ("rank", BOB, "crm", ()),
        ("rank", BOB, "user", ()),
        ("rank", JANE, "agent", ("conflict.outranked",)),
        ("rank", BOB, "import", ("version.less_trusted", "conflict.outranked")),
        ("review", JANE, "user", ()),
        ("review", JANE, "agent", ("conflict.review",)),
        ("review", BOB, "user", ("conflict.review",)),
    ],
)
def test_the_policy_settles_conflicts_in_a_shared_space(open_memory, resolve, who, source, causes):
    memory = open_memory(RANKED if resolve == "rank" else {"conflicts": {"resolve": resolve}})
    for key in ("written", "deleted"):
        memory.conversation(JANE).write("Gold", key=key, audience="team:cx", source="user")
    other = memory.conversation(who)
    assert other.write("Free", key="written", audience="team:cx", source=source).decision.causes == causes
    assert other.delete(key="deleted", audience="team:cx", source=source).causes == causes
    assert texts(memory.conversation(BOB).list()) == (["Gold", "Gold"] if causes else ["Free"])
    other.write("Mine", key="own", source="user")
    assert other.write("Still mine", key="own", source="agent").status == "active"


def test_neither_a_repeat_nor_a_rollback_borrows_a_rank(open_memory):
    memory = open_memory(RANKED)
    old, _ = memory.conversation(JANE).write_many(["Free", "Gold"], source="crm", ttl=timedelta(1), **SHARED)
    bob = memory.conversation(BOB)
    repeat = bob.write("Gold", **SHARED)
    assert (repeat.source, repeat.version, repeat.expires) == ("crm", 2, old.expires)
    assert bob.write("Free", **SHARED).status == "held"
    held = bob.rollback(old.id)
    assert held.decision.rule == "conflict.outranked"
    memory.admin(DANA).approve(held.review_id)
    assert memory.conversation(JANE).get(**SHARED).text == "Free"
