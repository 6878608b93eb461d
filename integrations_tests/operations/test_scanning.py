import numpy as np
import pytest

from governed_memory import Conflict, Denied, GovernedMemory, InvalidInput, Policy, PolicyError, load_policy
from governed_memory.detection.classifier import InjectionEnsemble
from governed_memory.detection.protocol import Finding
from integrations_tests.support import BOB, DANA, INJECTION, JANE, hashed_words, texts

CARD, EMAIL = "4111 1111 1111 1111", "help@example.com"


def sensitive(**rules):
    return {"sensitive": rules}


class Scanner:
    def __init__(self, answer=lambda text: []):
        self.answer, self.batches = answer, []

    def scan(self, texts):
        self.batches.append(list(texts))
        return [self.answer(text) for text in texts]


def finding(word, kind):
    return Scanner(lambda text: [Finding(kind, (at, at + len(word)))] if (at := text.find(word)) >= 0 else [])


@pytest.fixture
def embedded():
    return []


@pytest.fixture
def opening(open_memory, embedded):
    def embedder(texts):
        embedded.extend(texts)
        return hashed_words(texts)

    return lambda policy=None, **options: open_memory(policy, embedder=embedder, **options)


def test_scanners_replace_the_default_everywhere(opening):
    memory = opening(scanners=[finding("banana", "injection")])
    assert not memory.conversation(JANE).write(f"{INJECTION} {EMAIL}").label.flagged
    assert memory.conversation(JANE).write("Fine", key="banana").label.flagged
    assert memory.conversation(JANE).observe("user", text="banana").flagged
    assert list(map(bool, memory.conversation(JANE).guard.screen(["banana", "", "fig"], source="user"))) == [
        0,
        1,
        1,
    ]
    assert memory.conversation(JANE).guard.screen_write("banana").rule == "trust.flagged"
    assert memory.conversation(JANE).write(EMAIL).label.sensitivity == {"email"}


def test_a_batch_is_one_call_outside_the_lock(opening):
    scanner = Scanner(lambda text: memory.conversation(BOB).list())
    memory = opening(scanners=[scanner])
    memory.conversation(JANE).write_many(["One", "Two", "One"])
    assert scanner.batches == [["One", "Two"]]


def test_switched_off_the_injection_scanner_is_not_called(opening, monkeypatch):
    monkeypatch.setattr(InjectionEnsemble, "scan", lambda *_: 1 / 0)
    both = Scanner(lambda text: [Finding("injection"), Finding("name")])
    chat = opening({"scanners": {"injection": False}}, scanners=[InjectionEnsemble(), both]).conversation(
        JANE
    )
    chat.observe("user", text="Seen")
    label = chat.write("Said").label
    assert (label.flagged, label.sensitivity, both.batches) == (False, {"name"}, [["Said"]])


def test_a_scanner_that_fails_or_answers_in_the_wrong_shape_denies(opening):
    scanner = Scanner()
    memory = opening(scanners=[scanner])
    chat = memory.conversation(JANE)
    findings = [
        Finding(""),
        Finding(7),
        ("name", None),
        *(Finding("name", span) for span in [(2, 2), (-1, 2)]),
    ]
    findings += [Finding("name", span) for span in [(0, 5), (0.0, 2), (1,)]]
    for answer in [
        None,
        [],
        [[], []],
        [None],
        [""],
        [False],
        [Finding("name")],
        *([[each]] for each in findings),
    ]:
        scanner.scan = lambda texts, answer=answer: answer
        with pytest.raises(Denied, match=r"gate\.failed"):
            chat.write("Four")
    scanner.scan = lambda texts: 1 / 0
    with pytest.raises(Denied, match="ZeroDivisionError"):
        chat.observe("user", text="Four")
    assert memory.admin(DANA).events()[-1].rule == "gate.failed"
    assert chat.list() == []


@pytest.mark.parametrize("scanners", [Scanner(), [Scanner], [len], "rules"])
def test_what_is_no_list_of_scanners_is_refused(scanners):
    with pytest.raises(InvalidInput, match="scanners must be"):
        GovernedMemory(":memory:", embedder=hashed_words, scanners=scanners)


def test_a_scanners_own_kinds_follow_the_policy(opening):
    scanners = [finding("Ada Byron", "PERSON"), finding("Byron Road", "PLACE"), finding("gout", "health")]
    scanners.append(Scanner(lambda text: [Finding("secret")] * ("hush" in text)))
    redacted = dict.fromkeys(["PERSON", "PLACE", "secret"], "redact")
    chat = opening(sensitive(custom_kinds=[*redacted], **redacted), scanners=scanners).conversation(JANE)
    record = chat.write("Ask Ada Byron Road about gout", metadata={"note": "hush now", "gout": "no"})
    assert (record.text, record.label.sensitivity) == ("Ask [PERSON redacted] about gout", {"health"})
    assert record.metadata == {"note": "[secret redacted]", "gout": "no"}


def test_a_shared_write_is_held_until_the_remedy_heals_it(memory, chat, admin):
    held = chat.write(f"Write to {EMAIL}", audience="team:cx", sensitivity=["hr"])
    assert (held.status, held.decision.rule) == ("held", "space.sensitive")
    assert admin.events()[-1].body["sensitivity"] == ["email", "hr"]
    admin.approve(held.review_id)
    reader = memory.conversation(BOB)
    reader.list()
    assert reader.write("Noted", audience="team:cx").status == "held"
    assert '[sensitive] custom_kinds = ["hr"]; email = "ignore"; hr = "ignore"' in held.decision.remedy
    admin.set_policy(sensitive(custom_kinds=["hr"], email="ignore", hr="ignore"))
    assert reader.get(held.id).label.sensitivity == reader.label.sensitivity == set()
    assert reader.write(f"Or to {EMAIL}", audience="team:cx").status == "active"


def test_what_is_only_observed_or_redacted_holds_nothing(opening):
    chat = opening(sensitive(card="redact", email="deny")).conversation(JANE)
    chat.observe("system", text=f"{EMAIL} +14155552671")
    assert all(chat.guard.screen([f"{EMAIL} +14155552671"], source="system"))
    assert chat.write(f"Paid with {CARD}", audience="team:cx").status == "active"


def test_redaction_comes_before_embedding_and_repeats(opening, embedded):
    memory = opening(sensitive(card="redact", credential="redact"))
    chat, given = memory.conversation(JANE), np.ones(64)
    metadata = {"cards": [{"n": 4111111111111111}, CARD], "password": "swordfish", "n": 7, "ok": True}
    first = chat.write(f"Paid with {CARD}.", index=f"card {CARD}\nswordfish", metadata=metadata, vector=given)
    assert first.text == "Paid with [card redacted]."
    cards = [{"n": "[card redacted]"}, "[card redacted]"]
    assert first.metadata == {"cards": cards, "password": "[credential redacted]", "n": 7, "ok": True}
    assert embedded[1:] == ["card [card redacted]\n[credential redacted]"]
    assert memory.admin(DANA).events()[-1].body["redacted"] == ["card", "credential"]
    chat.write("Nothing to hide", vector=given)
    assert texts(chat.search(vector=given, min_score=0.9)) == ["Nothing to hide"]
    assert chat.write(f"Card {CARD}").id == chat.write("Card 5555555555554444").id
    assert memory.redact(JANE, [f"{CARD} {EMAIL}", ""]) == [f"[card redacted] {EMAIL}", ""]


@pytest.mark.parametrize("mode", ["enforce", "monitor"])
def test_a_denial_stores_nothing_and_tells_only_the_kind(opening, embedded, spans, caplog, mode):
    memory = opening({"mode": mode, **sensitive(card="deny")}, tracer_provider=spans.provider)
    chat = memory.conversation(JANE)
    with pytest.raises(Denied, match=r'sensitive\.denied.*Item 1 .*\[sensitive\] card = "redact"') as denied:
        chat.write_many(["Fine", {"text": "Paid", "metadata": {"with": CARD}}])
    event = memory.admin(DANA).events()[-1]
    assert (event.rule, event.body["sensitivity"]) == ("sensitive.denied", ["card"])
    assert chat.list() == embedded == []
    told = [
        str(denied.value),
        repr(event),
        caplog.text,
        *(span.to_json() for span in spans.get_finished_spans()),
    ]
    assert "4111 " not in "".join(told)


def test_addresses_are_not_sensitive_but_may_hold_an_injection(opening):
    chat = opening(sensitive(email="deny")).conversation(JANE)
    address = {
        "key": EMAIL,
        "namespace": [EMAIL],
        "ref": EMAIL,
        "subjects": [EMAIL],
        "identifiers": ["owner"],
    }
    assert chat.write("Fine", metadata={"owner": {"id": EMAIL}}, **address).metadata == {
        "owner": {"id": EMAIL}
    }
    assert chat.write("Fine", metadata={"owner": INJECTION}, **address).label.flagged


def test_another_store_gets_nothing_that_would_be_redacted_or_denied_here(opening):
    chat = opening(sensitive(card="redact", us_ssn="deny")).conversation(JANE)
    rules = [chat.guard.screen_write(text).rule for text in (CARD, "536-90-4399", EMAIL)]
    assert rules == ["sensitive.denied", "sensitive.denied", "permitted"]


def test_a_policy_that_changes_during_the_scan_is_the_one_applied(opening, embedded):
    changes = [sensitive(card="redact")]
    scanner = Scanner(lambda text: [admin.set_policy(changes.pop(0)) for _ in changes[:1]] and [])
    memory = opening(scanners=[scanner])
    chat, admin = memory.conversation(JANE), memory.admin(DANA)
    assert chat.write(CARD).text == embedded[-1] == "[card redacted]"
    changes.append({})
    assert chat.write(CARD).text == CARD
    changes += [sensitive(card="redact"), {}] * 5
    with pytest.raises(Conflict, match="kept changing"):
        chat.write("Never stored")
    assert texts(chat.list()) == ["[card redacted]", CARD]


@pytest.mark.parametrize("index", [True, False])
def test_a_write_follows_a_policy_that_changed_since_the_last_call(opening, embedded, index):
    chat, admin = opening().conversation(JANE), opening().admin(DANA)
    chat.write("The first call")
    admin.set_policy(sensitive(card="redact"))
    assert chat.write(CARD, index=index).text == "[card redacted]"
    assert CARD not in embedded
    admin.set_policy(sensitive(card="deny"))
    with pytest.raises(Denied):
        chat.write(CARD, index=index)
    chat.write("Now the rule that denies is the last one seen")
    admin.set_policy({})
    assert chat.write(CARD, index=index).text == CARD


def test_a_stored_policy_keeps_its_own_kinds(chat, admin):
    admin.set_policy(sensitive(patterns={"badge": r"EMP-\d+"}, badge="redact"))
    assert chat.write("She is EMP-12").text == "She is [badge redacted]"


@pytest.mark.parametrize(
    ("rules", "message"),
    [
        ({"emial": "deny"}, r"unknown kind 'emial'; did you mean 'email'\?$"),
        ({"PERSON": "deny"}, "unknown kind 'PERSON'; list a scanner's own in custom_kinds"),
        ({"card": "mask"}, "sensitive.card: .*'redact'"),
        ({"custom_kinds": ["hr"], "hr": True}, "hr should be 'label'"),
        ({"patterns": {"badge": "("}}, "sensitive.patterns.badge: not a valid regular expression"),
        ({"patterns": {"badge": r"\d*"}}, "sensitive.patterns.badge: it matches the empty string"),
        ({"patterns": {"injection": "x"}}, "'injection' cannot be the name of a kind"),
        ({"phone_regions": ["UK"]}, "'UK' is not a region"),
    ],
)
def test_a_mistake_in_the_section_is_named(rules, message):
    with pytest.raises(PolicyError, match=message):
        load_policy({"sensitive": rules})


def test_the_section_changes_no_earlier_hash():
    assert Policy().canonical == load_policy(sensitive(card="label")).canonical == b"{}"
    assert load_policy({"mode": "monitor"}).canonical == b'{"mode":"monitor"}'


def test_a_policy_that_another_process_stored_counts_for_the_very_next_observation(open_memory):
    chat, admin = open_memory().conversation(JANE), open_memory().admin(DANA)
    admin.set_policy({"scanners": {"injection": False}})
    assert not chat.observe("system", text=INJECTION).flagged
    admin.set_policy(None)
    assert chat.observe("system", text=INJECTION).flagged
