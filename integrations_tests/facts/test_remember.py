import json
from dataclasses import replace
from datetime import timedelta

import pytest

from governed_memory import Denied, InvalidInput, as_json
from governed_memory.facts import ExtractionError, aremember, remember
from integrations_tests.facts.scripting import Model, current, event, member, outcomes, state, tell
from integrations_tests.support import BOB, DANA, INJECTION, JANE, texts

INITECH, GLOBEX = state("employer", "Works at Initech"), state("employer", "Works at Globex")
JIRA, SLACK = member("tool", "Uses Jira"), member("tool", "Uses Slack")
CARD = "4111 1111 1111 1111"


@pytest.fixture
def new(memory):
    return lambda: memory.conversation(JANE)


def test_a_message_supersedes_retracts_repeats_and_adds(memory, new):
    tell(new(), INITECH, JIRA, SLACK, state("city", "Lives in Paris"))
    changes = tell(
        new(),
        GLOBEX,
        {**JIRA, "ended": True},
        state("city", "Lives in Paris"),
        event("Flew to Rome", date="2024-05-04"),
        links={"Uses Jira": "ends"},
    )
    assert outcomes(changes) == ["superseded", "retracted", "repeated", "added"]
    assert [change.previous and change.previous.text for change in changes[:2]] == [
        INITECH["text"],
        "Uses Jira",
    ]
    assert (changes[2].record.version, changes[3].record.at.month) == (1, 5)
    assert all(change.reason for change in changes) and json.dumps(as_json(changes))
    assert current(memory, JANE) == ["Flew to Rome", "Lives in Paris", "Uses Slack", "Works at Globex"]
    assert texts(new().history(key="employer", namespace="facts")) == ["Works at Initech", "Works at Globex"]


def test_a_preview_is_the_write_undone(memory, chat, admin):
    chat.write("Gold", key="plan", source="user")
    fresh = memory.conversation(JANE)
    held = fresh.preview_write("Silver", key="plan", source="email")
    assert (held.status, held.decision.rule, held.id, held.review_id) == (
        "held",
        "version.less_trusted",
        "",
        None,
    )
    assert fresh.preview_write(f"Pays with {CARD}").label.sensitivity == {"card"}
    with pytest.raises(Denied, match="membership"):
        fresh.preview_write("News", audience="tenant")
    assert (texts(fresh.list()), admin.reviews()) == (["Gold"], [])
    assert fresh.write("Bronze", key="plan").version == 2
    assert admin.verify().ok
    assert [each.operation for each in admin.events()].count("write") == 2


class TestOnOneBackend:
    @pytest.fixture
    def location(self):
        return ":memory:"

    @pytest.mark.parametrize("name", ["Home City", "home_city", "homeCity", " HOME-CITY. ", "ｈｏｍｅ city"])
    def test_a_name_is_one_key_however_it_is_spelled(self, memory, chat, name):
        tell(chat, state("home city", "Paris"))
        assert outcomes(tell(chat, state(name, "Rome"))) == ["superseded"]
        assert current(memory, JANE) == ["Rome"]

    def test_the_model_can_tie_another_name_or_wording_to_a_known_fact(self, memory, chat):
        tell(chat, INITECH)
        same = tell(chat, state("job", "Is with Initech"), links={"Works at Initech": "same"})
        moved = tell(chat, state("company", "Joined Globex"), links={"Works at Initech": "ends"})
        assert outcomes(same + moved) == ["repeated", "superseded"]
        assert (moved[0].record.key, current(memory, JANE)) == ("employer", ["Joined Globex"])

    @pytest.mark.parametrize(
        ("facts", "links", "reason", "approved"),
        [
            ([{**GLOBEX, "sure": False}], {}, "not sure", ["Works at Globex"]),
            ([GLOBEX], {"Works at Initech": "unsure"}, "not sure", ["Works at Globex"]),
            ([state("Employer", "Works at Hooli"), GLOBEX], {}, "more than one", ["Works at Globex"]),
            ([GLOBEX, INITECH], {}, "more than one", ["Works at Globex"]),
            ([{**GLOBEX, "kind": "member"}], {"Works at Initech": "ends"}, "beside", ["Works at Globex"]),
            ([{**INITECH, "ended": True, "sure": False}], {"Works at Initech": "ends"}, "not sure", []),
        ],
    )
    def test_an_unclear_case_waits_for_a_reviewer(self, memory, chat, admin, facts, links, reason, approved):
        tell(chat, INITECH)
        (held,) = [change for change in tell(chat, *facts, links=links) if change.outcome != "ignored"]
        assert (held.outcome, current(memory, JANE)) == ("held", ["Works at Initech"])
        assert reason in held.reason
        admin.approve(held.decision.review_id)
        assert current(memory, JANE) == approved

    def test_saying_it_plainly_settles_a_doubt(self, memory, chat, admin):
        tell(chat, INITECH)
        tell(chat, {**GLOBEX, "sure": False})
        assert outcomes(tell(chat, GLOBEX)) == ["superseded"]
        assert (current(memory, JANE), admin.reviews()) == (["Works at Globex"], [])

    def test_leaving_and_joining_in_one_message_keeps_the_new_value(self, memory, chat):
        tell(chat, INITECH)
        changes = tell(chat, {**INITECH, "ended": True}, GLOBEX, links={"Works at Initech": "ends"})
        assert (outcomes(changes), current(memory, JANE)) == (["ignored", "superseded"], ["Works at Globex"])

    def test_members_stand_side_by_side_whatever_kind_is_claimed(self, memory, chat):
        tell(chat, JIRA)
        assert outcomes(tell(chat, SLACK) + tell(chat, state("tool", "Uses Figma"))) == ["added", "added"]
        assert outcomes(tell(chat, state("tool", "Uses Miro"), links={"Uses Jira": "ends"})) == ["held"]
        assert current(memory, JANE) == ["Uses Figma", "Uses Jira", "Uses Slack"]

    def test_a_member_that_comes_back_does_not_displace_its_successor(self, memory, chat):
        tell(chat, JIRA)
        tell(chat, member("tool", "Uses Linear"), links={"Uses Jira": "ends"})
        tell(chat, JIRA)
        assert current(memory, JANE) == ["Uses Jira", "Uses Linear"]

    def test_events_accumulate_and_are_never_shown_or_ended(self, memory, chat):
        tell(chat, INITECH)
        days = [event("Flew to Rome", name="employer", date=day) for day in ("2024-05-04", "2024-06-01")]
        assert outcomes(tell(chat, *days) + tell(chat, days[0])) == ["added", "added", "repeated"]
        model = Model({**days[0], "ended": True}, state("trip", "Flew to Rome", ended=True))
        assert outcomes(remember(chat, "no", llm=model)) == ["ignored", "ignored"]
        assert model.shown == ["Works at Initech"]
        assert current(memory, JANE) == ["Flew to Rome", "Flew to Rome", "Works at Initech"]

    def test_a_change_made_while_the_model_thinks_is_shown_to_it(self, memory, new):
        tell(new(), INITECH)
        model = Model(GLOBEX, JIRA, meanwhile=lambda: tell(new(), state("employer", "Works at Hooli")))
        changes = remember(new(), "news", llm=model, source="user")
        assert (outcomes(changes), changes[0].previous.text) == (["superseded", "added"], "Works at Hooli")
        assert current(memory, JANE) == ["Uses Jira", "Works at Globex"]

    def test_a_retraction_spares_a_value_written_meanwhile(self, memory, new):
        tell(new(), INITECH)
        ended, links = {**INITECH, "ended": True}, {"Works at Initech": "ends"}
        model = Model(ended, links=links, meanwhile=lambda: tell(new(), GLOBEX))
        assert outcomes(remember(new(), "I left", llm=model)) == ["ignored"]
        assert current(memory, JANE) == ["Works at Globex"]

    def test_an_unverified_fact_does_not_taint_later_ones(self, memory, new):
        tell(new(), INITECH, JIRA, source="import")
        chat, model = new(), Model(state("city", "Works in Paris"), GLOBEX, SLACK, {**INITECH, "ended": True})
        changes = remember(chat, "news", llm=model, source="user")
        assert outcomes(changes) == ["added", "superseded", "added", "ignored"]
        assert (model.shown, changes[1].previous, chat.label.trust) == ([], None, "trusted")
        assert {change.record.label.trust for change in changes[:3]} == {"trusted"}
        assert current(memory, JANE) == ["Uses Jira", "Uses Slack", "Works at Globex", "Works in Paris"]

    def test_retracting_an_unverified_fact_reads_it(self, memory, new):
        tell(new(), JIRA, source="import")
        chat = new()
        assert outcomes(tell(chat, {**JIRA, "ended": True}, links={"Uses Jira": "ends"})) == ["retracted"]
        assert (chat.label.trust, current(memory, JANE)) == ("unverified", [])

    def test_after_that_read_a_trusted_copy_waits_for_a_reviewer(self, memory, new, admin):
        tell(new(), JIRA, source="import")
        tell(new(), JIRA)
        (change,) = tell(new(), {**JIRA, "ended": True}, links={"Uses Jira": "ends"})
        assert (change.outcome, current(memory, JANE)) == ("held", ["Uses Jira"])
        admin.approve(change.decision.review_id)
        assert current(memory, JANE) == []

    def test_an_untrusted_source_changes_nothing_unreviewed(self, memory, new):
        tell(new(), INITECH, JIRA)
        changes = tell(new(), GLOBEX, {**JIRA, "ended": True}, links={"Uses Jira": "ends"}, source="email")
        assert [change.decision.rule for change in changes] == ["version.less_trusted"] * 2
        assert current(memory, JANE) == ["Uses Jira", "Works at Initech"]

    def test_a_paraphrase_of_a_flagged_message_keeps_the_flag(self, memory, chat):
        (change,) = tell(chat, INITECH, message=INJECTION, independent=True)
        assert (change.record.label.flagged, current(memory, JANE)) == (True, [])

    def test_only_this_spaces_facts_are_shown(self, memory, new):
        tell(memory.conversation(BOB), INITECH)
        tell(new(), state("employer", "The team works at Hooli"), audience="team:cx")
        tell(new(), state("employer", "Works at Umbrella"), namespace="other")
        new().write("Works at Initrode", key="employer")
        model = Model(GLOBEX)
        assert outcomes(remember(new(), 'x"}], "new": [', llm=model)) == ["added"]
        assert [asked["message"] for asked in model.asked] == ['x"}], "new": [']

    def test_slots(self, open_memory):
        slots = {
            "Ship_To": {"aliases": ["delivery address"], "verbatim": True, "description": "Where parcels go"},
            "allergy": {"critical": True},
            "employer": {"confirm": True},
        }
        memory = open_memory({"slots": slots})
        chat = memory.conversation(JANE)
        first = tell(chat, state("Delivery-Address", "1 Main St"), INITECH, message="Send it to 1 Main St")
        assert (outcomes(first), first[0].record.key) == (["added", "added"], "Ship_To")
        tell(chat, member("allergy", "Peanuts"))
        for name in ("ship to", "place"):
            facts = [state(name, "2 High Street")]
            (held,) = tell(
                memory.conversation(JANE), *facts, links={"1 Main St": "ends"}, message="2 High St"
            )
            assert (held.outcome, "exact words" in held.reason) == ("held", True)
        assert outcomes(tell(chat, state("ship to", "1 MAIN St"), message="It is 1 MAIN St")) == [
            "superseded"
        ]
        assert tell(chat, GLOBEX)[0].decision.rule == "slot.confirm"
        assert outcomes(tell(chat, member("allergy", "Latex"))) == ["held"]
        model = Model(state("city", "Paris"))
        remember(memory.conversation(JANE), "hi", llm=model)
        assert model.asked[0]["slots"][0]["description"] == "Where parcels go"
        assert "Peanuts" not in model.shown
        assert current(memory, JANE) == ["1 MAIN St", "Paris", "Peanuts", "Works at Initech"]

    def test_sensitive_data_is_refused_alone_and_stays_out_of_keys(self, open_memory):
        memory = open_memory({"sensitive": {"card": "redact", "email": "deny"}})
        facts = [state("mail", "Is jane@example.com"), member(f"card {CARD}", f"Pays with {CARD}")]
        refused, added = tell(memory.conversation(JANE), *facts)
        assert (refused.outcome, refused.decision.rule) == ("refused", "sensitive.denied")
        assert (added.record.text, added.record.key) == ("Pays with [card redacted]", "card[cardredacted]")
        assert outcomes(tell(memory.conversation(JANE), facts[1])) == ["repeated"]

    def test_a_rejected_fact_does_not_take_the_others_with_it(self, memory, chat):
        doubt = {**GLOBEX, "sure": False}
        memory.admin(DANA).reject(tell(chat, doubt)[0].decision.review_id)
        assert outcomes(tell(chat, doubt, JIRA)) == ["refused", "added"]

    def test_an_expired_fact_is_added_anew(self, chat, clock):
        tell(chat, INITECH, expires=timedelta(days=1))
        clock.now += timedelta(days=2)
        assert outcomes(tell(chat, INITECH)) == ["added"]

    @pytest.mark.parametrize(
        "second", [RuntimeError("Initech"), "Initech", '{"matches": [{"new": "Initech"}]}']
    )
    def test_a_failure_at_the_second_question_changes_nothing(self, memory, chat, second):
        tell(chat, INITECH)
        replies = [json.dumps({"facts": [event("Resigned"), GLOBEX]}), second]

        def llm(_):
            if isinstance(reply := replies.pop(0), Exception):
                raise reply
            return reply

        with pytest.raises(ExtractionError) as raised:
            remember(chat, "news", llm=llm)
        assert "Initech" not in str(raised.value)
        assert current(memory, JANE) == ["Works at Initech"]

    def test_bad_calls_never_reach_the_model(self, memory, chat):
        model = Model(INITECH)
        for options in ({"key": "k"}, {"hold": True}, {"colour": 1}, {"metadata": {"remembered": 1}}):
            with pytest.raises(InvalidInput):
                remember(chat, "hi", llm=model, **options)
        with pytest.raises(InvalidInput):
            remember(chat, None, llm=model)
        with pytest.raises(Denied):
            remember(memory.conversation(replace(JANE, teams=[])), "hi", llm=model, audience="team:cx")
        assert (remember(chat, " \n", llm=model), model.asked) == ([], [])

    async def test_the_async_twin(self, chat):
        (change,) = await aremember(chat, "hi", llm=Model(INITECH), source="user", instructions="Work only")
        assert change.record.label.origins == {"user"}
