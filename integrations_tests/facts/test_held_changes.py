"""What `remember` does and reports while the conversation's own change waits for review."""

import pytest

from integrations_tests.facts.scripting import current, member, outcomes, state, tell
from integrations_tests.support import DANA, JANE, texts

INITECH, GLOBEX = state("employer", "Initech"), state("employer", "Globex")
MAYBE_GLOBEX, LEFT = {**GLOBEX, "sure": False}, {**INITECH, "ended": True}
ENDS = {"Initech": "ends"}


@pytest.mark.parametrize("waiting", [MAYBE_GLOBEX, {**LEFT, "sure": False}])
@pytest.mark.parametrize(
    ("fact", "links", "outcome", "after"),
    [
        (LEFT, ENDS, "retracted", []),
        (INITECH, {}, "repeated", ["Initech"]),
        (GLOBEX, {}, "superseded", ["Globex"]),
        (state("employer", "Hooli"), ENDS, "superseded", ["Hooli"]),
    ],
)
def test_the_outcome_is_true_of_the_current_record(memory, chat, admin, waiting, fact, links, outcome, after):
    tell(chat, INITECH)
    assert outcomes(tell(chat, waiting, links=ENDS)) == ["held"]
    (change,) = tell(chat, fact, links=links)
    assert (change.outcome, change.previous.text) == (outcome, "Initech")
    assert (current(memory, JANE), admin.reviews()) == (after, [])


class TestOnOneBackend:
    @pytest.fixture
    def location(self):
        return ":memory:"

    @pytest.mark.parametrize(("ended", "after"), [(True, []), (False, ["Left Initech"])])
    def test_the_current_record_is_found_under_another_name(self, memory, chat, ended, after):
        tell(chat, INITECH)
        tell(chat, MAYBE_GLOBEX)
        (change,) = tell(chat, state("job", "Left Initech", ended=ended), links=ENDS)
        assert (change.previous.text, current(memory, JANE)) == ("Initech", after)

    @pytest.mark.parametrize(("sure", "reviews"), [(True, 0), (False, 1)])
    def test_ending_a_held_value_retracts_nothing(self, memory, chat, admin, sure, reviews):
        tell(chat, INITECH)
        tell(chat, MAYBE_GLOBEX)
        (change,) = tell(chat, {**GLOBEX, "ended": True, "sure": sure}, links={"Globex": "ends"})
        assert (change.outcome, change.previous) == ("ignored", None)
        assert (current(memory, JANE), len(admin.reviews())) == (["Initech"], reviews)

    def test_settling_a_first_value_adds_it(self, chat):
        tell(chat, MAYBE_GLOBEX)
        (change,) = tell(chat, GLOBEX)
        assert (change.outcome, change.previous) == ("added", None)

    def test_the_end_of_a_confirmed_slot_waits(self, open_memory):
        memory = open_memory({"slots": {"employer": {"confirm": True}}})
        chat = memory.conversation(JANE)
        tell(chat, INITECH)
        tell(chat, GLOBEX)
        (change,) = tell(chat, LEFT, links=ENDS)
        assert (change.outcome, change.previous.text) == ("held", "Initech")
        assert current(memory, JANE) == ["Initech"]
        memory.admin(DANA).approve(change.decision.review_id)
        assert current(memory, JANE) == []

    @pytest.mark.parametrize(
        ("change", "shown"),
        [
            (member("allergies", "latex"), ["peanuts", "latex"]),
            (member("allergies", "peanuts", ended=True), ["peanuts"]),
        ],
    )
    def test_a_critical_value_stays_in_context(self, open_memory, change, shown):
        memory = open_memory({"slots": {"allergies": {"critical": True, "confirm": True, "many": True}}})
        chat = memory.conversation(JANE)
        tell(chat, member("allergies", "peanuts"))
        assert outcomes(tell(chat, change, links={"peanuts": "ends"})) == ["held"]
        assert texts(chat.context("dinner").records) == shown
        assert [hit.record.text for hit in chat.search("dinner") if hit.critical] == shown
