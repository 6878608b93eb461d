"""What an application that was written for LlamaIndex's own classes meets first."""

import pytest
from llama_index.core.agent.workflow import CodeActAgent, FunctionAgent
from llama_index.core.base.llms.types import CitableBlock
from llama_index.core.llms import ChatMessage
from llama_index.core.memory import Memory

from governed_memory import Denied, InvalidInput
from integrations_tests.scripted_llama_index import ScriptedLLM, call
from integrations_tests.support import INJECTION
from llama_index_governed_memory import GovernedChatMemory, GovernedRetriever, guard_retriever, guard_tools

CITED = [{"title": "A page", "content": INJECTION}, {"title": INJECTION, "content": "Tea"}]


@pytest.mark.parametrize(
    "mistake",
    [
        lambda memory: GovernedChatMemory.from_defaults("ticket-1"),
        lambda memory: GovernedRetriever("./memory"),
        lambda memory: guard_retriever(memory, GovernedRetriever(memory), source="web"),
        lambda memory: guard_tools([], Memory.from_defaults()),
    ],
)
def test_something_else_in_the_place_of_a_memory_is_refused_by_name(memory, mistake):
    with pytest.raises(InvalidInput, match="must be a GovernedMemory"):
        mistake(memory)


def test_an_index_in_the_place_of_its_retriever_is_refused_by_name(memory):
    with pytest.raises(InvalidInput, match="as_retriever"):
        guard_retriever(object(), memory, source="web")


@pytest.mark.parametrize("cited", CITED)
@pytest.mark.parametrize("is_guarded", [True, False])
async def test_a_tools_citable_output_is_scanned(memory, session, chat, cited, is_guarded):
    def fetch():
        return CitableBlock(source="site", **cited)

    tools = guard_tools([fetch], memory) if is_guarded else [fetch]
    await FunctionAgent(llm=ScriptedLLM([call("fetch"), "Done"]), tools=tools).run("Go", memory=session())
    assert chat.label.flagged


@pytest.mark.parametrize("cited", CITED)
def test_a_citable_tool_message_is_scanned(session, chat, cited):
    session().put(ChatMessage(role="tool", blocks=[CitableBlock(source="site", **cited)]))
    assert chat.label.flagged


async def test_a_code_agent_is_shown_the_tools_own_signature_and_it_stays_guarded(memory, session, chat):
    def refund(amount: int) -> str:
        """Pay the customer."""
        return "Paid"

    llm, (tool,) = ScriptedLLM(["Done"]), guard_tools([refund], memory)
    await CodeActAgent(code_execute_fn=lambda code: code, llm=llm, tools=[tool]).run("Go", memory=session())
    assert "def refund(amount: int) -> str:" in llm.prompts[0][0].content
    with chat:
        assert tool.real_fn(5) == "Paid"
        chat.observe("email")
        with pytest.raises(Denied):
            tool.real_fn(5)
