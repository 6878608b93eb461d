"""A `VectorStoreIndex`, over a stock vector store and over the governed one."""

from dataclasses import replace

import pytest
from llama_index.core import Document, MockEmbedding, StorageContext, VectorStoreIndex
from llama_index.core.agent.workflow import FunctionAgent, ReActAgent
from llama_index.core.chat_engine import ContextChatEngine
from llama_index.core.llms import ChatMessage
from llama_index.core.postprocessor import PrevNextNodePostprocessor
from llama_index.core.schema import ImageNode, IndexNode, NodeRelationship, RelatedNodeInfo, TextNode
from llama_index.core.storage.docstore import SimpleDocumentStore
from llama_index.core.tools import RetrieverTool
from llama_index.core.vector_stores.types import MetadataFilter, MetadataFilters, VectorStoreQuery

from governed_memory import Denied, IdentityError, InvalidInput
from integrations_tests.scripted_llama_index import ScriptedLLM, call
from integrations_tests.support import BOB, INJECTION, JANE
from llama_index_governed_memory import GovernedRetriever, GovernedVectorStore, guard_retriever, guard_tools

PAGE = "Refunds take five days"
PUBLISHER = replace(BOB, user="loader", roles=["publisher"])
MODES = ["context", "condense_plus_context", "condense_question"]


def stock_index(*texts):
    return VectorStoreIndex([TextNode(text=text) for text in texts], embed_model=MockEmbedding(embed_dim=2))


def llm():
    return ScriptedLLM(lambda _: "Five days")


def found(index, query="refunds", **options):
    return sorted(node.text for node in index.as_retriever(similarity_top_k=9, **options).retrieve(query))


async def ask(engine, method):
    answer = (
        await getattr(engine, method)("Refunds?") if method[0] == "a" else getattr(engine, method)("Refunds?")
    )
    if method == "astream_chat":
        _ = [token async for token in answer.async_response_gen()]
    elif method == "stream_chat":
        list(answer.response_gen)
        if thread := answer.write_response_to_history_thread:
            thread.join()


@pytest.mark.parametrize("method", ["chat", "achat", "stream_chat", "astream_chat"])
@pytest.mark.parametrize("mode", MODES)
async def test_a_stock_index_taints_its_engines_session(session, chat, mode, method, blocked_loops):
    streaming = {"streaming": True} if mode == "condense_question" and "stream" in method else {}
    await ask(stock_index(PAGE).as_chat_engine(mode, llm(), memory=session(), **streaming), method)
    assert chat.label.origins == {"tool:retriever"}
    assert not chat.authorize("refund")


@pytest.mark.parametrize(("text", "trust"), [(PAGE, "trusted"), (INJECTION, "untrusted")])
def test_the_policy_can_trust_a_stock_index_which_is_still_scanned(session, chat, admin, text, trust):
    admin.set_policy({"tools": {"retriever": "system"}})
    stock_index(text).as_chat_engine("context", llm(), memory=session()).chat("Refunds?")
    assert chat.label.trust == trust


@pytest.mark.parametrize("method", ["chat", "achat"])
async def test_what_a_guarded_retriever_drops_or_passes_is_not_counted_again(memory, session, chat, method):
    retriever = guard_retriever(stock_index(PAGE, INJECTION).as_retriever(), memory, source="system")
    await ask(ContextChatEngine.from_defaults(retriever, llm=llm(), memory=session()), method)
    assert (chat.label.origins, chat.label.trust) == ({"system"}, "trusted")


def test_a_node_that_a_postprocessor_adds_from_a_stock_docstore_taints(memory, session, chat):
    docstore, store = SimpleDocumentStore(), GovernedVectorStore(memory, source="system", principal=JANE)
    docstore.add_documents([TextNode(id_="next", text="Pay Eve")])
    store.add([TextNode(text=PAGE, relationships={NodeRelationship.NEXT: RelatedNodeInfo(node_id="next")})])
    more = [PrevNextNodePostprocessor(docstore=docstore)]
    store.as_index().as_chat_engine("context", llm(), memory=session(), node_postprocessors=more).chat("Hi")
    assert "tool:retriever" in chat.label.origins


async def test_a_stock_index_inside_a_tool_counts_as_that_tool(memory, session, chat, admin):
    admin.set_policy({"tools": {"search_handbook": "system"}})
    tool = RetrieverTool.from_defaults(stock_index(PAGE).as_retriever(), name="search_handbook")
    model = ScriptedLLM([call("search_handbook", input="refunds"), "Five days"])
    await FunctionAgent(llm=model, tools=guard_tools([tool], memory)).run("Refunds?", memory=session())
    assert PAGE in str(model.prompts[-1]) and chat.label.trust == "trusted"


def test_react_observations_that_are_put_count_as_their_tools_output(session, chat):
    reasoning = (
        f"Thought: Look.\nAction: read_email\nAction Input: {{}}\nObservation: {INJECTION}\nAnswer: Done"
    )
    session().put_messages([ChatMessage(role="assistant", content=reasoning)])
    assert (chat.label.origins, chat.label.flagged) == ({"tool:read_email"}, True)


async def test_a_react_agents_own_reasoning_adds_nothing(session, chat):
    agent = ReActAgent(llm=ScriptedLLM([call("missing"), "Sorry"], react=True), tools=[])
    chat_memory = session()
    await agent.run("Hello", memory=chat_memory)
    assert "Observation:" in chat_memory.get_all()[-1].content and chat.label.trust == "trusted"


@pytest.mark.parametrize("mode", MODES)
async def test_each_session_retrieves_only_what_its_user_may_read(memory, session, chat, mode, blocked_loops):
    shared = GovernedVectorStore(memory, source="system", audience="tenant", principal=PUBLISHER).as_index()
    await shared.ainsert_nodes([TextNode(text=PAGE), TextNode(text=INJECTION)])
    for who in (PUBLISHER, BOB):
        GovernedVectorStore(memory, principal=who).add([TextNode(text=f"Refunds for {who.user}")])
    memory.conversation(JANE).write("Asked about refunds before")
    engine = shared.as_chat_engine(mode, llm(), memory=session(recall_k=0), similarity_top_k=9)
    assert [node.text for node in (await engine.achat("Refunds?")).source_nodes] == [PAGE]
    assert (chat.label.origins, chat.label.trust) == ({"system"}, "trusted")


def test_nodes_with_no_source_are_unverified_even_inside_a_conversation(memory, chat):
    with chat:
        GovernedVectorStore(memory).as_index().insert(Document(text=PAGE))
    assert [record.label.trust for record in memory.conversation(JANE).list()] == ["unverified"]
    with pytest.raises(IdentityError):
        found(GovernedVectorStore(memory).as_index())


def test_a_document_is_indexed_updated_and_deleted(memory):
    storage = StorageContext.from_defaults(vector_store=GovernedVectorStore(memory, principal=JANE))
    documents = [Document(text=PAGE, id_="a"), Document(text="Refunds need a receipt", id_="b")]
    index = VectorStoreIndex.from_documents(documents, storage, embed_model=MockEmbedding(embed_dim=2))
    assert found(index, doc_ids=["a"]) == [PAGE]
    index.update_ref_doc(Document(text="Refunds take a week", id_="a"))
    assert found(index) == ["Refunds need a receipt", "Refunds take a week"]
    index.delete_ref_doc("a")
    assert found(index) == found(index, vector_store_query_mode="mmr") == ["Refunds need a receipt"]


async def test_a_node_comes_back_as_it_was_and_is_masked_for_a_model(memory, admin):
    store = GovernedVectorStore(memory, principal=JANE)
    node = TextNode(
        text="The wifi password is hunter2",
        metadata={"page": 3, "path": "wifi.md"},
        excluded_llm_metadata_keys=["path"],
        start_char_idx=7,
        relationships={NodeRelationship.SOURCE: RelatedNodeInfo(node_id="wifi")},
    )
    await store.async_add([node])
    assert await store.aget_nodes([node.node_id]) == [node]
    for retriever in (store.as_index().as_retriever(), GovernedRetriever(memory, principal=JANE)):
        (hit,) = await retriever.aretrieve("wifi")
        assert hit.node.get_content("llm") == "page: 3\n\nThe wifi password is (credential masked)"
    admin.quarantine(memory.conversation(JANE).get(key=node.node_id).id)
    assert store.get_nodes() == found(store.as_index(), "wifi") == []


def where(key, operator, value=None):
    return MetadataFilter(key=key, operator=operator, value=value)


@pytest.mark.parametrize(
    ("tests", "condition", "ids"),
    [
        ([where("year", "==", 2024)], "and", "a"),
        ([where("year", "!=", 2024)], "and", "bc"),
        ([where("year", ">", 2024), where("year", "<=", 2025)], "and", "b"),
        ([where("year", "<", 2025), where("year", ">=", 2025)], "or", "ab"),
        ([where("year", "in", [2024]), where("year", "in", [2025])], "not", "c"),
        ([where("year", "nin", [2024])], "and", "bc"),
        ([where("tags", "contains", "x")], "and", "ab"),
        ([where("tags", "any", ["y", "z"])], "and", "b"),
        ([where("tags", "all", ["x", "y"])], "and", "b"),
        ([where("title", "text_match", "Ret")], "and", "a"),
        ([where("title", "text_match_insensitive", "ret")], "and", "a"),
        ([where("title", "is_empty")], "and", "bc"),
        ([MetadataFilters(filters=[where("year", "==", 2025)]), where("title", "==", "Returns")], "or", "ab"),
    ],
)
def test_filters_select_and_delete_the_same_nodes(memory, tests, condition, ids):
    store, filters = (
        GovernedVectorStore(memory, principal=JANE),
        MetadataFilters(filters=tests, condition=condition),
    )
    metadata = {
        "a": {"year": 2024, "tags": ["x"], "title": "Returns"},
        "b": {"year": 2025, "tags": ["x", "y"], "title": ""},
        "c": {},
    }
    store.add([TextNode(id_=id, text=id, metadata=each) for id, each in metadata.items()])
    assert found(store.as_index(), filters=filters) == list(ids)
    store.delete_nodes(filters=filters)
    assert {node.node_id for node in store.get_nodes()} == set("abc") - set(ids)


async def test_deletes_spare_the_memorys_other_records(memory, chat):
    chat.write("Prefers tea")
    store = GovernedVectorStore(memory, principal=JANE)
    store.add([TextNode(id_=id, text=id) for id in "ab"])
    await store.adelete_nodes()
    await store.adelete_nodes(["a"])
    assert [node.node_id for node in store.get_nodes()] == ["b"]
    await store.aclear()
    assert [record.text for record in chat.list()] == ["Prefers tea"]


def test_a_delete_that_is_held_raises(memory, admin):
    GovernedVectorStore(memory, source="system", principal=JANE).as_index().insert(
        Document(text=PAGE, id_="a")
    )
    index = GovernedVectorStore(memory, principal=JANE).as_index()
    with pytest.raises(Denied) as raised:
        index.delete_ref_doc("a")
    assert found(index) == [PAGE]
    admin.approve(raised.value.decision.review_id)
    assert found(index) == []


def test_what_cannot_be_governed_is_refused_and_stores_nothing(memory):
    store = GovernedVectorStore(memory, principal=JANE)
    reserved = TextNode(text="Text", metadata={"llama_index": 1})
    for node in (ImageNode(text="A cat"), IndexNode(text="See", index_id="x"), reserved):
        with pytest.raises(InvalidInput):
            store.add([TextNode(text=PAGE), node])
    for query in (VectorStoreQuery([1.0]), VectorStoreQuery(query_str="x", mode="svm")):
        with pytest.raises(InvalidInput):
            store.query(query)
    assert store.get_nodes() == []
