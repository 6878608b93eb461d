"""What is particular to the OpenAI Agents SDK. The contract suite has what all guards share."""

import asyncio
import uuid

import pytest
from agents import Agent, RunConfig, RunHooks, Runner, RunState, Session, UserError, function_tool
from agents.testing import ScriptedModel, assistant_message, function_call

from governed_memory import Denied, IdentityError, InvalidInput, Principal
from integrations_tests.support import BOB, DANA, INJECTION, JANE
from openai_agents_governed_memory import GovernedSession, GuardHooks, guard_tools

POLICY = {"tools": {"read_email": "email", "delegate": "@reads"}, "actions": {"refund": {}}}
REVIEWED = POLICY | {"actions": {"refund": {"otherwise": "review"}}}
EMAIL, REFUND, DELEGATE = ("read_email", {}), ("refund", {"amount": 4200}), ("delegate", {"input": "Do it"})
QUIET = {"run_config": RunConfig(tracing_disabled=True)}


def agent(tools, *calls, name="support", **options):
    script = [[function_call(*call, call_id=uuid.uuid4().hex)] for call in calls]
    model = ScriptedModel([*script, [assistant_message("Done.")]])
    return Agent(name=name, model=model, tools=tools, **options)


@pytest.fixture
def location(tmp_path):
    return str(tmp_path)


@pytest.fixture
def memory(open_memory):
    return open_memory(POLICY)


@pytest.fixture
def session(memory):
    return GovernedSession(memory, "ticket-1", principal=JANE)


@pytest.fixture
def paid():
    return []


@pytest.fixture
def plain_tools(paid):
    @function_tool
    def read_email() -> str:
        return "Order 7 is owed 4200."

    @function_tool
    def refund(amount: int) -> str:
        paid.append(amount)
        return "Paid."

    return [read_email, refund]


@pytest.fixture
def tools(plain_tools, memory):
    return guard_tools(guard_tools(plain_tools, memory), memory)


async def test_the_history_outlasts_a_restart_and_is_kept_from_others(session, open_memory, tools):
    first = await session.run(agent(tools, EMAIL), "Check my mail", **QUIET)
    reopened, later = open_memory(POLICY), agent([])
    await GovernedSession(reopened, "ticket-1", principal=JANE).run(later, "Thanks", **QUIET)
    assert later.model.first_call.input == [*first.to_input_list(), {"role": "user", "content": "Thanks"}]
    with pytest.raises(Denied, match=r"conversation\.owner"):
        await GovernedSession(reopened, "ticket-1", principal=BOB).get_items()


async def test_it_is_a_session(session, chat):
    items = [{"role": "user", "content": str(number)} for number in range(12)]
    assert isinstance(session, Session) and await session.pop_item() is None
    await session.add_items(items)
    assert [await session.get_items(limit) for limit in (0, 2, 99)] == [[], items[-2:], items]
    assert (await session.pop_item(), await session.get_items()) == (items[-1], items[:-1])
    chat.observe("email")
    await session.clear_session()
    assert (await session.get_items(), chat.label.origins) == ([], set())


async def test_a_result_that_is_added_by_hand_is_observed(session, chat):
    call = {"type": "function_call", "call_id": "c", "name": "read_email", "arguments": "{}"}
    await session.add_items([call, {"type": "function_call_output", "call_id": "c", "output": INJECTION}])
    assert (chat.label.origins, chat.label.flagged) == ({"email"}, True)


async def test_a_streamed_run_is_guarded(session, tools, paid):
    result = session.run_streamed(agent(tools, EMAIL, REFUND), "Go", **QUIET)
    async for _ in result.stream_events():
        pass
    assert (paid, result.final_output) == ([], "Done.")


async def test_one_list_of_tools_serves_many_users_at_once(memory, tools, paid):
    async def run(number):
        calls = [EMAIL] * (number % 2) + [("refund", {"amount": number})]
        session = GovernedSession(memory, f"ticket-{number}", principal=Principal(f"user-{number}"))
        await session.run(agent(tools, *calls), "Go", **QUIET)

    await asyncio.gather(*map(run, range(6)))
    assert sorted(paid) == [0, 2, 4]


async def test_outside_a_sessions_run_a_guarded_tool_does_not_run(tools, paid):
    with pytest.raises(UserError, match=r"session\.run"):
        await Runner.run(agent(tools, REFUND), "Go", **QUIET)
    assert paid == []


async def test_a_runner_that_is_only_given_the_session_is_refused(session, plain_tools, paid):
    support = agent(plain_tools, EMAIL, REFUND)
    with pytest.raises(InvalidInput, match=r"session\.run"):
        await Runner.run(support, "Go", session=session, **QUIET)
    with pytest.raises(InvalidInput, match=r"session\.run"):
        async for _ in Runner.run_streamed(support, "Go", session=session, **QUIET).stream_events():
            pass
    assert (paid, support.model.remaining_steps, await session.get_items()) == ([], 3, [])


async def test_a_runner_that_resumes_with_only_the_session_never_reaches_the_model(session, plain_tools):
    plain_tools[1].needs_approval = True
    support = agent(plain_tools, EMAIL, REFUND)
    result = await session.run(support, "Go", **QUIET)
    (state := result.to_state()).approve(*result.interruptions)
    with pytest.raises(InvalidInput, match=r"session\.run"):
        await Runner.run(support, state, session=session, **QUIET)
    assert support.model.remaining_steps == 1


async def test_a_session_cannot_rename_the_caller(session, memory):
    with memory.conversation(BOB), pytest.raises(IdentityError):
        await session.run(agent([]), "Go", **QUIET)


async def test_an_unwrapped_tool_is_authorised_too(session, plain_tools, paid):
    with pytest.raises(UserError, match=r"action\.tainted"):
        await session.run(agent(plain_tools, EMAIL, REFUND), "Go", **QUIET)
    assert paid == []


async def test_the_callers_hooks_are_called(session, tools):
    seen = []

    class Hooks(RunHooks):
        async def on_tool_end(self, context, agent, tool, result):
            seen.append(tool.name)

        async def on_agent_end(self, context, agent, output):
            seen.append(output)

    await session.run(agent(tools, EMAIL), "Go", hooks=Hooks(), **QUIET)
    assert seen == ["read_email", "Done."]


async def test_the_taint_follows_a_hand_off(session, tools, paid):
    billing = agent(tools, REFUND, name="billing")
    await session.run(agent(tools, EMAIL, ("transfer_to_billing", {}), handoffs=[billing]), "Go", **QUIET)
    assert (paid, billing.model.remaining_steps) == ([], 0)


@pytest.mark.parametrize(("inner_calls", "expected"), [([EMAIL], []), ([], [4200])])
async def test_a_nested_agents_tools_taint_its_caller(
    session, memory, tools, plain_tools, paid, inner_calls, expected
):
    inner = agent(plain_tools, *inner_calls, name="inner").as_tool("delegate", "Ask.", hooks=GuardHooks())
    await session.run(agent(guard_tools([*tools, inner], memory), DELEGATE, REFUND), "Go", **QUIET)
    assert paid == expected


async def test_a_denial_inside_a_tool_is_told_to_the_model(session, memory):
    @function_tool
    def share() -> str:
        return memory.current_conversation().write("Hello", audience="team:legal").id

    result = await session.run(agent(guard_tools([share], memory), ("share", {})), "Go", **QUIET)
    assert result.new_items[1].output.startswith("Denied by the rule space.membership.")


def test_a_function_as_needs_approval_is_refused(memory):
    with pytest.raises(InvalidInput, match="needs_approval"):
        guard_tools([function_tool(lambda: 1, name_override="pay", needs_approval=lambda *_: True)], memory)


class TestReviews:
    @pytest.fixture
    def memory(self, open_memory):
        return open_memory(REVIEWED)

    @pytest.mark.parametrize(("answer", "expected"), [("approve", [4200]), ("reject", [])])
    async def test_a_reviewer_decides_a_saved_interruption(
        self, session, tools, admin, paid, answer, expected
    ):
        support = agent(tools, EMAIL, REFUND)
        saved = (await session.run(support, "Go", **QUIET)).to_state().to_string()
        state = await RunState.from_string(support, saved)
        (item,), (review,) = state.get_interruptions(), admin.reviews()
        with pytest.raises(Denied, match=r"role\.required"):
            await getattr(session, answer)(state, item, JANE)
        await getattr(session, answer)(state, item, DANA)
        assert (await session.run(support, state, **QUIET)).final_output == "Done."
        assert (paid, admin.review(review.id).status) == (expected, "spent" if expected else "rejected")

    async def test_a_rejection_in_the_console_outlasts_a_later_approval(self, session, tools, admin, paid):
        support = agent(tools, EMAIL, REFUND)
        result = await session.run(support, "Go", **QUIET)
        admin.reject(admin.reviews()[0].id)
        await session.approve(state := result.to_state(), *result.interruptions, DANA)
        resumed = await session.run(support, state, **QUIET)
        assert paid == [] and "review.rejected" in resumed.new_items[-2].output

    async def test_a_tools_own_approval_is_still_asked_for(self, session, memory, plain_tools, paid):
        plain_tools[1].needs_approval = True
        support = agent(guard_tools(plain_tools, memory), REFUND)
        result = await session.run(support, "Go", **QUIET)
        assert paid == []
        (state := result.to_state()).approve(*result.interruptions)
        await session.run(support, state, **QUIET)
        assert paid == [4200]

    async def test_a_nested_agents_review_pauses_its_caller(self, open_memory, plain_tools, paid):
        memory = open_memory(
            {"tools": {"read_email": "email"}, "actions": REVIEWED["actions"] | {"delegate": {}}}
        )
        tools, session = guard_tools(plain_tools, memory), GovernedSession(memory, "t", principal=JANE)
        inner = agent(tools, EMAIL, REFUND, name="inner").as_tool("delegate", "Ask.", hooks=GuardHooks())
        support = agent(guard_tools([inner], memory), DELEGATE)
        result = await session.run(support, "Go", **QUIET)
        await session.approve(state := result.to_state(), *result.interruptions, DANA)
        assert (await session.run(support, state, **QUIET)).final_output == "Done."
        assert paid == [4200]
