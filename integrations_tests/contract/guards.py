"""One driver for each guard. It plays a `Turn` through the real framework, with a scripted model."""

import uuid
from dataclasses import dataclass, field
from functools import partial

import agents
import mcp
from agents import testing
from fastapi.testclient import TestClient
from langchain.agents import create_agent
from langchain.agents.middleware import ToolRetryMiddleware
from langchain_core.messages import AIMessage, HumanMessage, ToolMessage
from langchain_core.tools import tool as langchain_tool
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode, tools_condition
from langgraph.types import Command
from llama_index.core.agent.workflow import FunctionAgent
from llama_index.core.llms import ChatMessage, TextBlock
from llama_index.core.llms.callbacks import llm_chat_callback
from openai.types.responses import ResponseFunctionWebSearch

import llama_index_governed_memory as llama_index
import openai_agents_governed_memory as openai_agents
from fastapi_governed_memory import Client, create_app
from governed_memory import Denied
from integrations_tests import scripted, scripted_llama_index
from integrations_tests.support import DANA, JANE
from langchain_governed_memory import GuardCallback, GuardMiddleware
from langgraph_governed_memory import govern
from mcp_governed_memory import create_server

THREAD = "ticket-1"
_ASIDE = "Let me see."
# As OpenAI's API reports a search that it ran.
WEB_SEARCH = {
    "type": "web_search_call",
    "id": "ws_1",
    "status": "completed",
    "action": {"type": "search", "query": "refunds"},
}


@dataclass
class Turn:
    """What a user sends, and what the model does about it.

    Attributes:
        replies: Each is the list of (tool's name, arguments) that the model chooses together.
        history: Sent before `said`. A text is a user's message, and (tool's name, result) a call and its
            result, in which the model said "Let me see."
        searches: The provider runs a web search as part of the first reply.
    """

    tools: list
    replies: list
    said: str = "Go"
    history: list = field(default_factory=list)
    searches: bool = False


class Guard:
    """`play` returns what the model was told of each call. `resume` goes on after a review was decided."""

    def __init__(self, memory, thread=THREAD):
        self.memory, self.thread = memory, thread

    async def resume(self, turn):
        """A guard that cannot pause has the model make its last calls again."""
        return await self.play(Turn(turn.tools, turn.replies[-1:]))


class Middleware(Guard):
    def graph(self, model, tools):
        errors_to_the_model = ToolRetryMiddleware(max_retries=0, on_failure=str)
        return create_agent(model, tools, middleware=[errors_to_the_model, GuardMiddleware(self.memory)])

    async def play(self, turn):
        messages = [message for each in [*turn.history, turn.said] for message in self._messages(each)]
        return await self._run(turn, {"messages": messages})

    async def _run(self, turn, given):
        replies = [scripted.calls(*reply)([]) for reply in turn.replies]
        if turn.searches:
            replies[0].content, replies[0].response_metadata = [WEB_SEARCH], {"model_provider": "openai"}
        graph = self.graph(
            scripted.ScriptedModel(script=[*replies, "Done."]), list(map(langchain_tool, turn.tools))
        )
        state = await graph.ainvoke(given, {"configurable": {"principal": JANE, "thread_id": self.thread}})
        return [message.text for message in state["messages"] if isinstance(message, ToolMessage)]

    def _messages(self, entry):
        if isinstance(entry, str):
            return [HumanMessage(entry)]
        call = {"name": entry[0], "args": {}, "id": uuid.uuid4().hex}
        return [AIMessage(_ASIDE, tool_calls=[call]), ToolMessage(entry[1], tool_call_id=call["id"])]


def _plain_graph(model, tools):
    builder = StateGraph(MessagesState)
    builder.add_node("model", lambda state: {"messages": model.invoke(state["messages"])})
    builder.add_node("tools", ToolNode(tools, handle_tool_errors=True))
    builder.add_edge(START, "model").add_edge("tools", "model")
    return builder.add_conditional_edges("model", tools_condition).compile()


class Callback(Middleware):
    def graph(self, model, tools):
        return _plain_graph(model, tools).with_config(callbacks=[GuardCallback(self.memory)])


class Govern(Middleware):
    def graph(self, model, tools):
        return govern(_plain_graph(model, tools), self.memory)

    async def resume(self, turn):
        return await self._run(turn, Command(resume={"decisions": [{"type": "approve"}]}))


class _ProviderLLM(scripted_llama_index.ScriptedLLM):
    """Reports its replies to LlamaIndex's instrumentation, as the providers' classes do."""

    raw: dict | None = None

    @llm_chat_callback()
    async def astream_chat(self, messages, **_):
        response = self.chat(messages)
        response.raw, self.raw = self.raw, None

        async def stream():
            yield response

        return stream()


class LlamaIndex(Guard):
    async def play(self, turn):
        script = [[scripted_llama_index.call(name, **args) for name, args in reply] for reply in turn.replies]
        completed = {"type": "response.completed", "response": {"output": [WEB_SEARCH]}}
        llm = _ProviderLLM([*script, "Done."], raw=completed if turn.searches else None)
        session = llama_index.GovernedChatMemory.from_defaults(
            self.memory, session_id=self.thread, principal=JANE, recall_k=0
        )
        agent = FunctionAgent(llm=llm, tools=llama_index.guard_tools(turn.tools, self.memory))
        history = [message for each in turn.history for message in self._messages(each)]
        await agent.run(turn.said, chat_history=history, memory=session)
        return [message.content for message in llm.prompts[-1] if message.role == "tool"]

    def _messages(self, entry):
        if isinstance(entry, str):
            return [ChatMessage(role="user", content=entry)]
        call = scripted_llama_index.call(entry[0])
        result = ChatMessage(
            role="tool", content=entry[1], additional_kwargs={"tool_call_id": call.tool_call_id}
        )
        return [ChatMessage(role="assistant", blocks=[TextBlock(text=_ASIDE), call]), result]


class OpenAIAgents(Guard):
    async def play(self, turn):
        script = [
            [testing.function_call(name, args, call_id=uuid.uuid4().hex) for name, args in reply]
            for reply in turn.replies
        ]
        if turn.searches:
            script[0].insert(0, ResponseFunctionWebSearch(**WEB_SEARCH))
        as_tool = partial(agents.function_tool, failure_error_function=lambda _, error: str(error))
        self._agent = agents.Agent(
            name="support",
            model=testing.ScriptedModel([*script, [testing.assistant_message("Done.")]]),
            tools=openai_agents.guard_tools(map(as_tool, turn.tools), self.memory),
        )
        return await self._run([item for each in [*turn.history, turn.said] for item in self._items(each)])

    async def resume(self, turn):
        state = self._result.to_state()
        for item in self._result.interruptions:
            state.approve(item)
        return await self._run(state)

    async def _run(self, given):
        session = openai_agents.GovernedSession(self.memory, self.thread, principal=JANE)
        self._result = await session.run(
            self._agent, given, run_config=agents.RunConfig(tracing_disabled=True)
        )
        items = self._result.to_input_list()
        return [item["output"] for item in items if item.get("type") == "function_call_output"]

    def _items(self, entry):
        if isinstance(entry, str):
            return [{"role": "user", "content": entry}]
        call_id = uuid.uuid4().hex
        return [
            {"role": "assistant", "content": _ASIDE},
            {"type": "function_call", "call_id": call_id, "name": entry[0], "arguments": "{}"},
            {"type": "function_call_output", "call_id": call_id, "output": entry[1]},
        ]


class Http(Guard):
    """An agent in another process, which reports what it sees and asks before each call."""

    async def play(self, turn):
        key = self.memory.admin(DANA).create_key(users=[JANE.user], purposes=[JANE.purpose], sources=["*"])
        with TestClient(create_app(self.memory, console=False)) as http:
            client = Client(str(http.base_url), key.secret, http=http)
            return self._play(client.conversation(self.thread, user=JANE.user, purpose=JANE.purpose), turn)

    def _play(self, chat, turn):
        tools, told = {tool.__name__: tool for tool in turn.tools}, []
        for name, result in (entry for entry in turn.history if not isinstance(entry, str)):
            chat.observe(tool=name, text=result)
            chat.observe("unguarded")
        chat.observe("user", text=turn.said)
        if turn.searches:
            chat.observe(tool="web_search")
        for reply in turn.replies:
            for (name, args), decision in [(call, chat.authorize(*call)) for call in reply]:
                told.append(
                    self._call(chat, tools[name], args) if decision.allowed else str(Denied(decision))
                )
        return told

    def _call(self, chat, tool, args):
        try:
            result = tool(**args)
        except LookupError as error:
            chat.observe(tool=tool.__name__, text=str(error))
            return str(error)
        chat.observe(tool=tool.__name__, result=result)
        return str(result)


class Mcp(Guard):
    """A client that asks `check_action` before each call. The server never sees its tools' results."""

    source = "unguarded"

    async def play(self, turn):
        tools, told = {tool.__name__: tool for tool in turn.tools}, []
        server = create_server(self.memory, JANE, conversation=self.thread, source=self.source)
        async with mcp.Client(server) as client:
            for name, args in (call for reply in turn.replies for call in reply):
                answer = await client.call_tool("check_action", {"action": name, "arguments": args})
                told.append(answer.content[0].text if answer.is_error else str(tools[name](**args)))
        return told
