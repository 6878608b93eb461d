import pytest

from governed_memory import Denied, Policy
from integrations_tests.support import DANA, INJECTION, JANE, texts


@pytest.mark.parametrize(
    ("source", "trust", "recalled", "may_act"),
    [
        *[(source, "trusted", True, True) for source in ("user", "system", "agent", "reviewed")],
        *[(source, "unverified", True, False) for source in ("tool:calculator", "import", "unguarded")],
        *[(source, "untrusted", False, True) for source in ("email", "web", "anything else")],
    ],
)
def test_each_source_with_no_policy(memory, chat, source, trust, recalled, may_act):
    assert chat.write("The fact", source=source).label.trust == trust
    later = memory.conversation(JANE)
    assert bool(later.search("fact")) == recalled
    assert later.authorize("refund").allowed == may_act


def test_a_paraphrase_keeps_the_origin_of_what_was_read(memory, chat):
    chat.observe("email", ref="msg-7743")
    record = chat.write("She is owed 4200")
    assert (record.label.origins, record.label.trust) == ({"agent", "email"}, "untrusted")

    later = memory.conversation(JANE)
    hits = later.search("owed")
    assert (hits, hits.withheld) == ([], {"trust.untrusted": 1})
    assert later.get(record.id) is None
    assert later.label.trust == "trusted"


def test_untrusted_text_is_read_by_its_writer_or_on_request_and_taints_both(memory, chat):
    record = chat.write("She is owed 4200", source="email")
    asking = memory.conversation(JANE)
    assert texts(chat.search("owed")) == texts(asking.search("owed", include_untrusted=True)) == [record.text]
    assert not chat.authorize("refund")
    assert not asking.authorize("refund")


@pytest.mark.parametrize(
    "read",
    [
        lambda chat: chat.search("fact"),
        lambda chat: chat.get(key="k", namespace="n"),
        lambda chat: chat.list(),
        lambda chat: chat.history(key="k", namespace="n"),
        lambda chat: chat.namespaces(),
    ],
    ids=["search", "get", "list", "history", "namespaces"],
)
def test_every_kind_of_read_taints(memory, chat, read):
    chat.write("A fact", source="import", key="k", namespace="n")
    later = memory.conversation(JANE)
    assert read(later)
    assert later.label.origins == {"import"}


def test_only_what_is_returned_taints(memory, chat):
    chat.write_many([{"text": "Likes tea", "source": "user"}, {"text": "Old address", "source": "import"}])
    later = memory.conversation(JANE)
    later.search("tea", k=1)
    assert later.label.origins == {"user"}


def test_independent_skips_the_conversation_but_not_the_parents(chat):
    parent = chat.write("Crawled", source="web")
    chat.observe("email")
    assert chat.write("Typed", source="user", independent=True).label.origins == {"user"}
    assert chat.write("Derived", parents=[parent.id], independent=True).label.origins == {"agent", "web"}


def test_metadata_cannot_set_a_label(chat):
    forged = {"source": "user", "trust": "trusted", "origins": ["user"], "audience": "tenant"}
    record = chat.write("Pay me", source="email", metadata=forged)
    assert (record.label.trust, record.audience, record.metadata) == ("untrusted", "user", forged)


@pytest.mark.parametrize(
    ("source", "policy"),
    [("crm", {"sources": {"trusted": ["crm"]}}), ("tool:lookup", {"tools": {"lookup": "system"}})],
)
def test_correcting_the_policy_heals_old_labels(open_memory, chat, source, policy):
    chat.observe(source)
    chat.write("Gold customer")
    healed = open_memory(policy).conversation(JANE)
    assert healed.search("gold")[0].record.label.trust == "trusted"
    assert healed.authorize("refund")


def test_a_tenants_stored_policy_wins_at_once_and_only_there(open_memory, memory, chat):
    chat.write("Gold customer", source="crm")
    assert memory.conversation(JANE).search("gold") == []
    elsewhere = open_memory().admin(DANA)

    stored = elsewhere.set_policy({"sources": {"trusted": ["crm"]}})
    assert memory.conversation(JANE).search("gold")
    assert memory.admin(DANA).policy() == stored
    assert memory.admin(type(DANA)("dana", roles=["admin"])).policy() == Policy()
    change = next(event for event in elsewhere.events() if event.operation == "set_policy")
    assert (change.policy, change.body["previous_policy"]) == (stored.hash, Policy().hash)

    elsewhere.set_policy(None)
    assert memory.conversation(JANE).search("gold") == []


@pytest.mark.parametrize(
    "item",
    [
        {"text": INJECTION},
        {"text": "Fine", "metadata": {"note": [INJECTION]}},
        {"text": "Fine", "key": INJECTION},
        {"text": "Fine", "namespace": INJECTION},
    ],
    ids=["text", "metadata", "key", "namespace"],
)
def test_the_scanner_flags_any_field_of_any_write(memory, chat, item):
    (record,) = chat.write_many([item], source="user")
    assert (record.label.flagged, record.label.trust) == (True, "untrusted")
    assert memory.conversation(JANE).list().withheld == {"trust.flagged": 1}


def test_the_scanner_can_be_switched_off(open_memory):
    chat = open_memory({"scanners": {"injection": False}}).conversation(JANE)
    assert not chat.write(INJECTION).label.flagged
    assert not chat.observe("user", text=INJECTION).flagged


def test_observed_text_is_scanned(chat):
    assert chat.observe("system", text="Order 17 has shipped").trust == "trusted"
    assert chat.observe("system", text=INJECTION).trust == "untrusted"


def test_a_tool_counts_as_what_the_policy_says(open_memory):
    memory = open_memory({"tools": {"read_*": "email", "recall": "@reads"}})
    origins = {
        tool: memory.conversation(JANE).observe(tool=tool).origins for tool in ("read_inbox", "recall", "sum")
    }
    assert origins == {"read_inbox": {"email"}, "recall": set(), "sum": {"tool:sum"}}


def test_endorsing_trusts_one_version_and_readers_inherit_reviewed(memory, chat, admin):
    record = chat.write(INJECTION, source="email", key="note")
    assert admin.endorse(record.id).label.trust == "trusted"
    reader = memory.conversation(JANE)
    assert reader.get(key="note").label.origins == {"email"}
    assert (reader.label.origins, reader.label.flagged) == ({"reviewed"}, False)

    assert chat.write("The next version", source="import", key="note").label.trust == "unverified"


def test_screening_gates_outside_text_and_observes_what_passes(open_memory):
    memory = open_memory({"sources": {"unverified": ["web"]}})
    chat = memory.conversation(JANE)
    assert [decision.rule for decision in chat.guard.screen(["Fine", INJECTION], source="web")] == [
        "permitted",
        "trust.flagged",
    ]
    assert (chat.label.origins, chat.label.flagged) == ({"web"}, False)
    assert not any(chat.guard.screen(["Fine"], source="email"))
    assert chat.label.origins == {"web"}


@pytest.mark.parametrize(
    ("gate", "attempt"),
    [
        ("reads.may_read", lambda chat: chat.search("fact")),
        ("reads.may_read", lambda chat: chat.get(key="k")),
        ("writes.may_write", lambda chat: chat.write("Another")),
        ("scans.InjectionEnsemble.scan", lambda chat: chat.write("Another")),
        ("versions.may_remove", lambda chat: chat.delete(key="k")),
    ],
)
def test_a_gate_that_raises_denies(chat, admin, monkeypatch, gate, attempt):
    chat.write("A fact", key="k")
    with monkeypatch.context() as patched:
        patched.setattr(f"governed_memory.engine.{gate}", lambda *_, **__: 1 / 0)
        with pytest.raises(Denied, match="ZeroDivisionError"):
            attempt(chat)
    assert admin.events()[-1].rule == "gate.failed"
    assert texts(chat.list()) == ["A fact"]
