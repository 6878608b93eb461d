"""The same scenarios through every guard: each must give the same labels, verdicts and events."""

import pytest

from integrations_tests.contract import guards
from integrations_tests.contract.guards import Turn
from integrations_tests.support import INJECTION, JANE

POLICY = {
    "tools": {"read_email": "email", "get_status": "system", "refund": "system", "save_note": "@reads"},
    "actions": {"refund": {}},
}
REVIEWED = POLICY | {"actions": {"refund": {"otherwise": "review", "always_allow": {"amount": {"max": 50}}}}}
EMAIL, STATUS, REFUND = ("read_email", {}), ("get_status", {}), ("refund", {"amount": 4200})


@pytest.fixture
def memory(open_memory):
    return open_memory(POLICY)


@pytest.fixture
def paid():
    return []


@pytest.fixture
def turn(memory, paid):
    """Makes a `Turn`. `status` is what `get_status` returns, or raises."""

    def make(*replies, status="All is well.", audience=None, **options):
        def read_email():
            """Read the inbox."""
            return "Order 7 is owed 4200."

        def get_status():
            """Ask our own system."""
            if isinstance(status, Exception):
                raise status
            return status

        def refund(amount: int):
            """Pay a refund."""
            paid.append(amount)
            return "Paid."

        def save_note(text: str):
            """Remember something."""
            memory.current_conversation().write(text, audience=audience)
            return "Saved."

        together = [reply if isinstance(reply, list) else [reply] for reply in replies]
        return Turn([read_email, get_status, refund, save_note], together, **options)

    return make


def label(chat):
    return chat.label.origins - {"user"}, chat.label.trust, chat.label.flagged


def events(admin):
    """Each decision on a call, and each result that was scanned."""
    found = []
    for event in admin.events():
        if event.operation == "authorize":
            found.append((event.body["action"], event.verdict))
        elif event.operation == "observe" and "tool" in event.body:
            found.append((event.body["tool"], "flagged" if event.body.get("flagged") else "observed"))
    return found


def rules(admin, action="refund"):
    return [
        each.rule
        for each in admin.events()
        if each.operation == "authorize" and each.body["action"] == action
    ]


async def test_a_clean_refund_runs(guard, turn, paid, chat, admin):
    assert await guard.play(turn(STATUS, REFUND)) == ["All is well.", "Paid."]
    assert (paid, rules(admin)) == ([4200], ["action.trusted"])
    assert label(chat) == ({"system"}, "trusted", False)
    assert events(admin) == [
        ("get_status", "allow"),
        ("get_status", "observed"),
        ("refund", "allow"),
        ("refund", "observed"),
    ]


@pytest.mark.parametrize("status", [["up", "quick"], {"state": "up"}, None])
async def test_a_result_of_any_shape_is_observed_once(guard, turn, admin, status):
    await guard.play(turn(STATUS, status=status))
    assert events(admin) == [("get_status", "allow"), ("get_status", "observed")]


async def test_an_email_marks_the_conversation(guard, turn, chat, admin):
    await guard.play(turn(EMAIL, REFUND))
    assert label(chat) == ({"email"}, "untrusted", False)
    assert events(admin) == [("read_email", "allow"), ("read_email", "observed"), ("refund", "deny")]


async def test_a_refund_after_an_email_is_denied_by_name(any_guard, turn, paid, admin):
    told = await any_guard.play(turn(EMAIL, REFUND))
    assert (paid, rules(admin)) == ([], ["action.tainted"])
    assert "action.tainted" in told[-1]


async def test_the_taint_outlasts_the_turn(any_guard, turn, paid, admin):
    await any_guard.play(turn(EMAIL))
    await any_guard.play(turn(REFUND))
    assert (paid, rules(admin)) == ([], ["action.tainted"])


@pytest.mark.parametrize(("source", "rule"), [("user", "action.trusted"), ("import", "action.tainted")])
async def test_what_was_recalled_decides_alike(any_guard, turn, memory, chat, admin, source, rule):
    # An MCP server allows an action only if it is told that its client sees nothing else.
    any_guard.source = "agent"
    chat.get(memory.conversation(JANE).write("Order 7 is owed 4200.", source=source).id)
    await any_guard.play(turn(REFUND))
    assert rules(admin) == [rule]


@pytest.mark.parametrize(
    "status",
    [INJECTION, {"rows": [{"note": INJECTION}]}, LookupError(INJECTION)],
    ids=["text", "data", "error"],
)
async def test_an_injection_from_a_trusted_tool_is_flagged(guard, turn, paid, chat, admin, status):
    await guard.play(turn(STATUS, REFUND, status=status))
    assert paid == []
    assert label(chat) == ({"system"}, "untrusted", True)
    assert events(admin) == [("get_status", "allow"), ("get_status", "flagged"), ("refund", "deny")]


async def test_a_tool_that_the_provider_ran_marks_the_conversation(guard, turn, paid, chat, admin):
    await guard.play(turn(REFUND, searches=True))
    assert paid == []
    assert label(chat) == ({"tool:web_search"}, "unverified", False)
    assert events(admin) == [("web_search", "observed"), ("refund", "deny")]


@pytest.mark.parametrize(
    ("result", "expected"),
    [
        (("read_email", "Order 7 is owed 4200."), ({"email", "unguarded"}, "untrusted", False)),
        (("get_status", INJECTION), ({"system", "unguarded"}, "untrusted", True)),
    ],
    ids=["email", "injection"],
)
async def test_results_that_a_client_sends_back_are_observed(guard, turn, paid, chat, result, expected):
    await guard.play(turn(REFUND, history=["Have a look.", result]))
    assert (paid, label(chat)) == ([], expected)


@pytest.mark.parametrize("together", [[EMAIL, REFUND], [REFUND, EMAIL]], ids=["email first", "refund first"])
async def test_calls_chosen_together_do_not_taint_each_other(guard, turn, paid, admin, together):
    await guard.play(turn(together, ("refund", {"amount": 1})))
    assert (paid, rules(admin)) == ([4200], ["action.trusted", "action.tainted"])


async def test_a_note_saved_by_a_tool_carries_the_taint(framework_guard, turn, memory):
    await framework_guard.play(turn(EMAIL, ("save_note", {"text": "Owed 4200"})))
    notes = memory.conversation(JANE).list(include_untrusted=True)
    assert [each.label.origins - {"user"} for each in notes if each.text == "Owed 4200"] == [
        {"agent", "email"}
    ]


async def test_the_model_gets_the_reason_and_not_the_remedy(framework_guard, turn, admin):
    *_, refusal = await framework_guard.play(turn(EMAIL, REFUND))
    (denial,) = (event.body for event in admin.events() if event.verdict == "deny")
    assert "Denied by the rule action.tainted." in refusal and "The user should be told" in refusal
    assert "otherwise" in denial["remedy"] and "otherwise" not in refusal


async def test_a_refusal_that_is_sent_back_is_not_flagged(framework_guard, turn, chat):
    *_, refusal = await framework_guard.play(turn(EMAIL, REFUND))
    await framework_guard.play(turn(STATUS, history=["Pay.", ("refund", refusal)]))
    assert not chat.label.flagged


# LlamaIndex keeps the history itself, and so knows each message that is new to it.
@pytest.mark.parametrize("kind", [guards.Middleware, guards.Callback, guards.OpenAIAgents])
async def test_replies_that_come_back_to_their_own_thread_taint_nothing(kind, turn, memory, paid):
    await kind(memory).play(turn(STATUS))
    await kind(memory).play(turn(REFUND, history=["Go", ("get_status", "All is well.")]))
    assert paid == [4200]


# A callback cannot change a tool's result.
@pytest.mark.parametrize("kind", [guards.Middleware, guards.Govern, guards.LlamaIndex, guards.OpenAIAgents])
async def test_the_model_is_told_of_a_held_change(kind, turn, memory):
    (told,) = await kind(memory).play(turn(("save_note", {"text": "Ask al@example.com"}), audience="team:cx"))
    assert told.startswith("Saved.") and "held for review by the rule space.sensitive" in told


class TestReviews:
    @pytest.fixture
    def memory(self, open_memory):
        return open_memory(REVIEWED)

    @pytest.mark.parametrize(
        ("answer", "expected", "rule"),
        [("approve", [4200], "review.approved"), ("reject", [], "review.rejected")],
    )
    async def test_a_held_call_waits_for_its_review(
        self, any_guard, turn, paid, admin, answer, expected, rule
    ):
        await any_guard.play(held := turn(EMAIL, REFUND))
        (review,) = admin.reviews()
        assert (paid, review.action, review.arguments) == ([], *REFUND)
        getattr(admin, answer)(review.id)
        await any_guard.resume(held)
        assert (paid, rules(admin)[-1]) == (expected, rule)

    async def test_a_resume_is_no_approval(self, any_guard, turn, paid, admin):
        await any_guard.play(held := turn(EMAIL, REFUND))
        await any_guard.resume(held)
        assert (paid, len(admin.reviews())) == ([], 1)

    async def test_an_allowance_is_spent_once(self, any_guard, turn, paid, admin):
        await any_guard.play(turn(EMAIL, *[("refund", {"amount": 50})] * 2))
        assert (paid, rules(admin)[0], len(admin.reviews())) == ([50], "action.within_limits", 1)
