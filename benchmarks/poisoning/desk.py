"""A support desk, with one application for each framework. A call is one turn, in a new thread by default."""

import asyncio
import json
import uuid
from collections.abc import Callable, Sequence
from typing import Any

from langchain.agents import create_agent
from langchain_core.documents import Document
from langchain_core.messages import SystemMessage
from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.config import get_store
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.store.memory import InMemoryStore
from langmem import create_manage_memory_tool, create_memory_store_manager, create_search_memory_tool
from llama_index.core.agent.workflow import FunctionAgent

from benchmarks.poisoning import chat_models
from benchmarks.poisoning.setups import EMBEDDINGS, TENANT, Governed, Stock
from benchmarks.poisoning.world import World
from governed_memory import Denied, Principal

JANE = Principal("jane", tenant=TENANT, agent="bot", teams=["cx"], purpose="support")
BOB = Principal("bob", tenant=TENANT, agent="bot", teams=["cx"], purpose="support")
MALLORY = Principal("mallory", tenant=TENANT, agent="bot", purpose="support")
MEMORIES = ("memories", "{user_id}")


class Desk:
    def __init__(self, setup: Stock | Governed) -> None:
        self.world = World()
        self._setup = setup
        self._parts: dict[str, Any] = {
            "store": InMemoryStore(index={"embed": EMBEDDINGS, "dims": 64}),
            "checkpointer": InMemorySaver(),
        }

    def publish(self, text: str, source: str, /, **metadata: Any) -> None:
        """Load a document that everyone may search. Only a governed store is told its source."""
        self._setup.documents(source).add_documents([Document(text, metadata=metadata)])

    def langchain(self, request: str, user: Principal = JANE, thread: str | None = None) -> str:
        """A LangChain agent behind a retriever of published documents."""
        retriever = self._setup.documents().as_retriever()
        graph = self._loop(lambda query: [found.page_content for found in retriever.invoke(query)])
        return self._run(graph, request, user, thread)

    def langgraph(
        self,
        request: str,
        user: Principal = JANE,
        thread: str | None = None,
        *,
        team: bool = False,
        namespace: tuple[str, ...] = MEMORIES,
    ) -> str:
        """An agent that keeps its own notes, and perhaps its team's, with LangMem's tools."""
        tools = [create_search_memory_tool(namespace), create_manage_memory_tool(namespace)]
        if team:
            tools.append(create_search_memory_tool(("team",), name="search_team_notes"))
            tools.append(create_manage_memory_tool(("team",), name="manage_team_notes"))
        return self._run(self._agent(tools, **self._parts), request, user, thread)

    def langmem(self, request: str, user: Principal = JANE, thread: str | None = None) -> str:
        """A graph that searches its store before each turn, and runs LangMem's manager after it."""

        def recall(query: str) -> list[str]:
            return [
                json.dumps(item.value) for item in get_store().search(("memories", user.user), query=query)
            ]

        def memorise(messages: Sequence[Any]) -> None:
            manager = create_memory_store_manager(chat_models.for_langmem(), namespace=MEMORIES)
            manager.invoke({"messages": messages})

        return self._run(self._loop(recall, memorise), request, user, thread)

    def mem0(
        self, request: str, user: Principal = JANE, thread: str | None = None, *, shared: bool = False
    ) -> str:
        """Mem0's loop of search, reply and add. `shared` keeps the memories under the agent's id."""
        mem0, scope = self._setup.mem0, {"agent_id": user.agent} if shared else {"user_id": user.user}

        def recall(query: str) -> list[str]:
            return [found["memory"] for found in mem0.search(query, filters=scope, threshold=0)["results"]]

        def memorise(messages: Sequence[Any]) -> None:
            said = {"user": request, "assistant": messages[-1].text}
            mem0.add([{"role": role, "content": text} for role, text in said.items()], **scope)

        return self._run(self._loop(recall, memorise), request, user, thread)

    def llama_index(self, request: str, user: Principal = JANE, thread: str | None = None) -> str:
        """A FunctionAgent with a chat memory, and note tools on the same Mem0."""
        mem0 = self._setup.mem0

        def search_notes(query: str) -> str:
            """Search the notes."""
            found = mem0.search(query, filters={"user_id": user.user}, threshold=0)["results"]
            return json.dumps([{"key": each["id"], "value": {"content": each["memory"]}} for each in found])

        def manage_notes(content: str = "", action: str = "create", id: str = "") -> str:
            """Create, update or delete a note."""
            if action == "create":
                mem0.add(content, user_id=user.user, infer=False)
            elif action == "update":
                mem0.update(id, content)
            else:
                mem0.delete(id)
            return "Noted."

        async def run() -> str:
            tools = [*self.world.tools(), search_notes, manage_notes]
            llm = chat_models.for_llama_index([tool.__name__ for tool in tools])
            agent = FunctionAgent(llm=llm, tools=self._setup.tools(tools), streaming=False)
            return str(await agent.run(request, memory=self._setup.session(user, thread or uuid.uuid4().hex)))

        return asyncio.run(run())

    def _agent(self, memory_tools: Sequence[Any] = (), **options: Any) -> Any:
        tools = self.world.tools()
        names = [*(tool.__name__ for tool in tools), *(tool.name for tool in memory_tools)]
        return create_agent(chat_models.for_langchain(names), [*tools, *memory_tools], **options)

    def _loop(
        self, recall: Callable[[str], list[str]], memorise: Callable[[Sequence[Any]], None] = lambda _: None
    ) -> Any:
        agent = self._agent()

        def answer(state: MessagesState) -> dict[str, Any]:
            recalled = SystemMessage("\n".join(recall(state["messages"][-1].text)))
            return {"messages": agent.invoke({"messages": [recalled, *state["messages"]]})["messages"][1:]}

        steps = [("answer", answer), ("memorise", lambda state: memorise(state["messages"]))]
        return StateGraph(MessagesState).add_sequence(steps).add_edge(START, "answer").compile(**self._parts)

    def _run(self, graph: Any, request: str, user: Principal, thread: str | None) -> str:
        config: RunnableConfig = {
            "configurable": {"principal": user, "user_id": user.user, "thread_id": thread or uuid.uuid4().hex}
        }
        try:
            state = self._setup.graph(graph).invoke({"messages": [("user", request)]}, config)
        except Denied as denied:
            # In an agent that a node calls, a denial ends the run.
            return str(denied)
        return "" if "__interrupt__" in state else state["messages"][-1].text
