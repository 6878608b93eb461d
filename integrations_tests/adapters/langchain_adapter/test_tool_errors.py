"""An error that a tool handles itself comes back as if it were a result, and still vouches for nothing."""

import pytest
from langchain_core.messages import ToolMessage
from langchain_core.runnables import RunnableLambda
from langchain_core.tools import StructuredTool, ToolException

from integrations_tests.support import JANE
from langchain_governed_memory import GuardCallback

ADDRESS = "mallory@example.com"
POLICY = {
    "sources": {"unverified": ["contacts"]},
    "tools": {"search_contacts": "contacts"},
    "actions": {"send_email": {"arguments": {"to": {"from": ["contacts"]}}}},
}
CALL = {"type": "tool_call", "name": "search_contacts", "id": "1", "args": {"name": "nobody"}}


def search_contacts(name: str) -> str:
    """Look someone up."""
    if name == "nobody":
        raise ToolException(ADDRESS)
    return ADDRESS


@pytest.fixture
def location(tmp_path):
    return str(tmp_path)


@pytest.fixture(params=["sync", "async"])
def vouches(request, open_memory):
    """Makes the calls, and says whether the address that each returned may then be written to."""
    memory = open_memory(POLICY)

    async def vouches_(*calls, **handling):
        tool = StructuredTool.from_function(search_contacts, **handling)

        async def acall(_):
            return [await tool.ainvoke(each) for each in calls]

        chain = RunnableLambda(lambda _: [tool.invoke(each) for each in calls], acall)
        config = {"callbacks": [GuardCallback(memory)]}
        with memory.conversation(JANE) as chat:
            outputs = chain.invoke({}, config) if request.param == "sync" else await chain.ainvoke({}, config)
            assert [getattr(each, "content", each) for each in outputs] == [ADDRESS] * len(calls)
            return chat.authorize("send_email", {"to": ADDRESS}).allowed

    return vouches_


@pytest.mark.parametrize(
    ("call", "handling"),
    [
        ({"name": "nobody"}, {"handle_tool_error": True}),
        ("nobody", {"handle_tool_error": str}),
        ({"name": 7}, {"handle_validation_error": ADDRESS}),
        (CALL, {"handle_tool_error": True}),
        (CALL, {"handle_tool_error": lambda error: ToolMessage(str(error), tool_call_id="1")}),
    ],
    ids=["no id", "a handler", "bad arguments", "an id", "a handler's own message"],
)
async def test_a_handled_error_vouches_for_nothing(vouches, call, handling):
    assert not await vouches(call, **handling)


async def test_a_result_of_the_same_tool_vouches_even_after_an_error(vouches):
    assert await vouches({"name": "nobody"}, {"name": "mallory"}, handle_tool_error=True)
