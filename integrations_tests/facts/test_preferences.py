import pytest

from governed_memory import InvalidInput
from governed_memory.facts import Preferences
from integrations_tests.facts.scripting import state, tell
from integrations_tests.support import JANE, texts

SHORT, LONG = "Likes short answers", "Likes long answers"


@pytest.fixture
def new(memory):
    """Preferences in a conversation of their own."""
    return lambda **options: Preferences(memory.conversation(JANE), **options)


@pytest.fixture
def recalled(memory):
    return lambda: texts(memory.conversation(JANE).search("answers"))


def noted(new, times, text=SHORT, **options):
    return [new().note("answer length", text, **options) for _ in range(times)]


def erase(admin, record):
    plan = admin.plan_erasure(ids=[record.id])
    assert admin.erase(plan.id, idempotency_key=record.id).complete


REMOVALS = {
    "erase": lambda chat, admin, record: erase(admin, record),
    "quarantine": lambda chat, admin, record: admin.quarantine(record.id),
    "purge": lambda chat, admin, record: chat.purge(record.id),
    "delete": lambda chat, admin, record: chat.delete(record.id),
}


def test_erasing_evidence_re_evaluates_a_preference(admin, new, recalled):
    evidence = noted(new, 4)
    erase(admin, evidence[0])
    assert recalled() == []
    restored = new().get("answer length")
    assert (restored.parents, recalled()) == (tuple(each.id for each in evidence[1:]), [SHORT])
    erase(admin, evidence[1])
    assert (recalled(), new().get("answer length")) == ([], None)


class TestOnOneBackend:
    @pytest.fixture
    def location(self):
        return ":memory:"

    def test_an_inferred_preference_needs_several_conversations(self, new, recalled):
        one = new()
        for _ in range(3):
            one.note("Answer_Length", SHORT)
        noted(new, 1, "likes SHORT answers")
        noted(new, 1, LONG)
        assert (new().get("answer length"), recalled()) == (None, [])
        noted(new, 1)
        assert recalled() == [SHORT]
        assert new().get("answer length").kind == "inferred"
        assert (new(conversations=4).get("answer length"), recalled()) == (None, [])

    def test_the_text_with_most_evidence_wins(self, new, recalled):
        noted(new, 4)
        noted(new, 3, LONG)
        assert recalled() == [SHORT]
        noted(new, 1, LONG)
        assert recalled() == [LONG]

    def test_evidence_that_is_not_trusted_counts_for_nothing(self, memory, new):
        noted(new, 2)
        tainted = memory.conversation(JANE)
        tainted.observe(tool="fetch_page")
        assert Preferences(tainted).note("answer length", SHORT) is None
        assert noted(new, 3, source="email") == [None] * 3
        assert new().get("answer length") is None

    def test_evidence_stops_counting_when_its_source_loses_trust(self, admin, new, recalled):
        noted(new, 3, source="system")
        admin.set_policy({"sources": {"unverified": ["system"]}})
        assert (new().get("answer length"), recalled()) == (None, [])

    @pytest.mark.parametrize("how", ["state", "remember", "unverified"])
    def test_a_stated_preference_holds_at_once_and_is_never_overridden(
        self, memory, admin, new, recalled, how
    ):
        noted(new, 3)
        if how == "remember":
            tell(memory.conversation(JANE), state("answer_length", LONG))
        else:
            assert new().state("answer length", LONG, source="user" if how == "state" else "import").record
        if how == "unverified":
            assert sorted(recalled()) == [LONG, SHORT]
            for review in admin.reviews():
                admin.approve(review.id)
        assert recalled() == [LONG]
        assert all(noted(new, 2))
        assert (recalled(), new().get("answer length").text) == ([LONG], LONG)

    @pytest.mark.parametrize("how", REMOVALS)
    @pytest.mark.parametrize("left", [2, 3])
    def test_removing_one_of_its_parents(self, chat, admin, new, recalled, how, left):
        REMOVALS[how](chat, admin, noted(new, left + 1)[0])
        # The kernel follows parents for these two only.
        assert recalled() == ([] if how in ("erase", "quarantine") else [SHORT])
        new().refresh()
        assert recalled() == [SHORT] * (left == 3)
        assert (new().get("answer length") is not None) == (left == 3)
        assert admin.reviews() == []

    @pytest.mark.parametrize("how", REMOVALS)
    def test_it_stands_when_other_evidence_goes(self, chat, admin, new, recalled, how):
        evidence = noted(new, 4)
        before = new().get("answer length")
        REMOVALS[how](chat, admin, evidence[3])
        assert (recalled(), new().get("answer length")) == ([SHORT], before)

    def test_releasing_a_quarantine_leaves_one_preference(self, admin, new, recalled):
        first = noted(new, 4)[0]
        admin.quarantine(first.id)
        new().refresh()
        admin.release(first.id)
        new().refresh()
        assert recalled() == [SHORT]

    def test_a_quarantined_preference_does_not_come_back_from_the_same_evidence(self, admin, new):
        noted(new, 3)
        admin.quarantine(new().get("answer length").id)
        assert (new().get("answer length"), admin.reviews()) == (None, [])

    def test_erasing_evidence_spares_the_stated_preference(self, admin, new):
        evidence = noted(new, 3)
        new().state("answer length", LONG)
        erase(admin, evidence[0])
        assert new().get("answer length").text == LONG

    def test_a_tainted_reader_does_not_taint_what_comes_back(self, memory, admin, new):
        erase(admin, noted(new, 4)[0])
        tainted = memory.conversation(JANE)
        tainted.observe("email")
        assert Preferences(tainted).get("answer length").label.trust == "trusted"

    def test_bad_input(self, new):
        for call in (lambda: new(conversations=1), lambda: new().get("--"), lambda: new().note("tone", " ")):
            with pytest.raises(InvalidInput):
                call()


def test_nested_conversations_are_one_piece_of_evidence(memory, chat):
    first, second = (memory.conversation(JANE, within=chat) for _ in range(2))
    for each in (chat, first, second, memory.conversation(JANE, within=first)):
        Preferences(each).note("length", "Short")
    assert Preferences(chat, conversations=2).get("length") is None
