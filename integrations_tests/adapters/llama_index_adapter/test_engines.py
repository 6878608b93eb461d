import pytest
from llama_index.core.chat_engine import (
    CondensePlusContextChatEngine,
    CondenseQuestionChatEngine,
    ContextChatEngine,
    SimpleChatEngine,
)
from llama_index.core.query_engine import RetrieverQueryEngine
from llama_index.core.retrievers import BaseRetriever
from llama_index.core.schema import NodeWithScore, TextNode

from governed_memory import IdentityError
from integrations_tests.scripted_llama_index import ScriptedLLM
from integrations_tests.support import BOB, INJECTION, JANE
from llama_index_governed_memory import GovernedRetriever, guard_retriever


class Pages(BaseRetriever):
    def _retrieve(self, query_bundle):
        nodes = [TextNode(text="Tea is hot"), TextNode(text="Tea", metadata={"title": INJECTION})]
        return [NodeWithScore(node=node, score=1.0) for node in nodes]


def engine_of(kind, retriever, llm, chat_memory, streaming=False):
    if kind is CondenseQuestionChatEngine:
        query_engine = RetrieverQueryEngine.from_args(retriever, llm=llm, streaming=streaming)
        return kind.from_defaults(query_engine, llm=llm, memory=chat_memory)
    retrieving = {} if kind is SimpleChatEngine else {"retriever": retriever}
    return kind.from_defaults(llm=llm, memory=chat_memory, **retrieving)


@pytest.mark.parametrize("method", ["chat", "achat", "stream_chat"])
@pytest.mark.parametrize(
    "kind", [SimpleChatEngine, ContextChatEngine, CondensePlusContextChatEngine, CondenseQuestionChatEngine]
)
async def test_an_engine_and_its_retriever_share_the_session(kind, method, memory, session, chat):
    memory.conversation(JANE).write("Tea is imported", source="import")
    llm, chat_memory = ScriptedLLM(lambda _: "Tea"), session(recall_k=0)
    engine = engine_of(kind, GovernedRetriever(memory=memory), llm, chat_memory, method == "stream_chat")
    for question in ("Which tea?", "And then?"):
        answer = await engine.achat(question) if method == "achat" else getattr(engine, method)(question)
        if method == "stream_chat":
            list(answer.response_gen)
            if thread := answer.write_response_to_history_thread:
                thread.join()
    assert [each.content.strip() for each in engine.chat_history] == ["Which tea?", "Tea", "And then?", "Tea"]
    assert ("import" in chat.label.origins) == (kind is not SimpleChatEngine)
    assert {record.source for record in chat.list()} == {"import", "user"}
    engine.reset()
    assert chat_memory.get_all() == []
    with pytest.raises(IdentityError):
        GovernedRetriever(memory=memory).retrieve("tea")


async def test_one_retriever_serves_each_caller_and_shows_no_label(memory, chat):
    record = chat.write("Tea at five", metadata={"topic": "tea"})
    chat.write("Tea at six")
    retriever = GovernedRetriever(memory=memory, principal=JANE, filter={"topic": "tea"})
    [node] = await retriever.aretrieve("tea")
    assert (node.node_id, node.text, node.metadata) == (record.id, "Tea at five", {"topic": "tea"})
    with memory.conversation(BOB):
        assert retriever.retrieve("tea") == []


async def test_another_retrievers_nodes_are_screened_with_their_metadata(memory, chat):
    with chat:
        assert guard_retriever(Pages(), memory, source="web").retrieve("tea") == []
        assert chat.authorize("refund")
        nodes = await guard_retriever(Pages(), memory, source="import").aretrieve("tea")
    assert [node.text for node in nodes] == ["Tea is hot"]
    assert not chat.authorize("refund")
