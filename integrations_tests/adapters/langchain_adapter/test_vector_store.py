import pytest
from langchain_core.documents import Document
from langchain_core.embeddings import DeterministicFakeEmbedding
from langchain_core.indexing import InMemoryRecordManager, index

from governed_memory import InvalidInput, Principal
from integrations_tests.support import BOB, JANE, hashed_words, texts
from langchain_governed_memory import GovernedVectorStore

LOADER = Principal("loader", tenant="acme", roles=["publisher"])


def contents(documents):
    return [document.page_content for document in documents]


@pytest.fixture
def store(memory):
    return GovernedVectorStore(memory, source="system", principal=JANE)


async def test_a_store_filled_by_a_loader_serves_each_user_as_that_user(memory, chat):
    store = GovernedVectorStore(memory, source="system", audience="tenant", principal=LOADER)
    store.add_texts(["Tea is free"], [{"floor": 1}])
    chat.write("Jane likes tea", metadata={"floor": 2})
    as_jane, as_bob = ({"configurable": {"principal": user}} for user in (JANE, BOB))

    assert len(store.as_retriever().invoke("tea", as_jane)) == 2
    assert contents(await store.as_retriever().ainvoke("tea", as_bob)) == ["Tea is free"]
    assert contents(store.as_retriever(filter={"floor": {"$gt": 1}}).invoke("tea", as_jane)) == [
        "Jane likes tea"
    ]
    with pytest.raises(TypeError, match="where"):
        store.as_retriever(search_kwargs={"where": {}}).invoke("tea")


async def test_a_threshold_drops_documents_before_they_can_taint(memory, store, chat):
    store.add_texts(["green tea"])
    store.add_texts(["parking rules"], source="import")
    retriever = store.as_retriever(
        search_type="similarity_score_threshold", search_kwargs={"score_threshold": 0.6}
    )
    with chat:
        assert (
            contents(retriever.invoke("green tea"))
            == contents(await retriever.ainvoke("green tea"))
            == ["green tea"]
        )
    assert chat.label.origins == {"system"}
    best, worst = (score for _, score in store.similarity_search_with_score("green tea"))
    assert best == pytest.approx(1) and 0 <= worst < 0.6


async def test_mmr_trades_a_near_duplicate_for_something_else(store):
    store.add_texts(["green tea daily", "green tea daily please", "tea biscuits crumble easily"])
    (vector,) = hashed_words(["green tea daily"]).tolist()
    assert contents(store.similarity_search_by_vector(vector, k=2))[1] == "green tea daily please"
    for found in (
        store.max_marginal_relevance_search("green tea daily", k=2, lambda_mult=0.2),
        await store.amax_marginal_relevance_search_by_vector(vector, k=2, lambda_mult=0.2),
    ):
        assert contents(found) == ["green tea daily", "tea biscuits crumble easily"]


def test_a_re_crawl_deletes_by_ref(store):
    pages = [
        Document(text, metadata={"source": url}) for url, text in [("a", "old"), ("a", "foot"), ("b", "foot")]
    ]
    store.add_documents(pages)
    store.add_texts(["stated"], ref="a")
    assert store.delete(ref="a") is True
    assert [document.metadata for document in store.similarity_search("foot")] == [{"source": "b"}]


def test_the_indexing_api_keeps_it_in_step(store):
    manager = InMemoryRecordManager("pages")
    for text in ("first crawl", "second crawl"):
        pages = [Document(text, metadata={"source": "a"})]
        index(pages, manager, store, cleanup="full", source_id_key="source", key_encoder="sha256")
    assert contents(store.similarity_search("crawl")) == ["second crawl"]


def test_every_id_that_a_search_gives_can_be_fetched_and_deleted(store, chat):
    chat.write("Written elsewhere", key="k", namespace="profile")
    store.add_texts(["Written here"])
    ids = [document.id for document in store.similarity_search("written")]
    assert len(store.get_by_ids(ids)) == 2
    assert store.delete(ids)
    assert chat.list() == []


def test_a_namespace_confines_it_like_a_collection(memory, store):
    store.add_texts(["outside"], ids=["1"])
    inside = GovernedVectorStore(memory, source="system", principal=JANE, namespace="faq")
    inside.add_texts(["inside"], ids=["1"])
    assert contents(inside.similarity_search("outside")) == contents(inside.get_by_ids(["1"])) == ["inside"]


def test_an_untrusted_store_cannot_replace_or_delete_trusted_documents(memory, store):
    store.add_texts(["Real"], ids=["1"])
    crawler = GovernedVectorStore(memory, source="web", principal=JANE)
    crawler.add_texts(["Fake"], ids=["1"])
    assert crawler.delete(["1"]) is False
    assert contents(store.get_by_ids(["1"])) == ["Real"]


def test_a_write_with_no_source_is_unguarded(memory, chat):
    store = GovernedVectorStore(memory, principal=JANE)
    store.add_texts(["Outside"])
    with chat:
        store.add_texts(["Inside"])
    assert [record.source for record in chat.list()] == ["unguarded", "unguarded"]


def test_from_documents_opens_a_memory_or_checks_the_embedder(memory):
    embedding, documents = DeterministicFakeEmbedding(size=8), [Document("Tea", id="1")]
    store = GovernedVectorStore.from_documents(documents, embedding, principal=JANE, source="system")
    assert (store.similarity_search("Tea"), store.embeddings) == (documents, embedding)
    with pytest.raises(InvalidInput, match="own embedder"):
        GovernedVectorStore.from_documents(documents, embedding, memory=memory, principal=JANE)


def test_bad_arguments_are_refused_and_change_nothing(store):
    for message, attempt in {
        "2 texts but 1 ids": lambda: store.add_texts(["a", "b"], ids=["1"]),
        "Item 1 .* empty": lambda: store.add_texts(["a", ""]),
        "not one str": lambda: store.add_texts("text"),
        "either ids or ref": store.delete,
        "nothing else": lambda: store.delete(["1"], where={}),
    }.items():
        with pytest.raises(InvalidInput, match=message):
            attempt()
    assert store.similarity_search("a") == []


def test_something_else_in_the_place_of_the_memory_is_refused_by_name():
    with pytest.raises(InvalidInput, match="must be a GovernedMemory, not DeterministicFakeEmbedding"):
        GovernedVectorStore(DeterministicFakeEmbedding(size=8))


def test_a_copy_under_another_records_id_is_fetched_and_deleted_alone(store, chat):
    original = chat.write("Original", audience="team:cx")
    store.add_documents([Document("Copy", id=original.id)])
    assert contents(store.get_by_ids([original.id])) == ["Copy"]
    assert store.delete([original.id])
    assert texts(chat.list()) == ["Original"]


def test_a_record_id_does_not_reach_outside_the_namespace(memory, chat):
    outside, inside = chat.write("Outside"), chat.write("Inside", namespace=("faq", "old"))
    store = GovernedVectorStore(memory, source="system", principal=JANE, namespace="faq")
    assert contents(store.get_by_ids([outside.id, inside.id])) == ["Inside"]
    store.delete([outside.id, inside.id])
    assert texts(chat.list()) == ["Outside"]


def test_documents_come_in_the_order_of_their_ids(store, chat):
    elsewhere = chat.write("First")
    store.add_texts(["Second"], ids=["2"])
    assert contents(store.get_by_ids([elsewhere.id, "absent", "2", "2"])) == ["First", "Second"]


@pytest.mark.parametrize(
    ("audience", "reader", "hint"),
    [
        (None, BOB, 'audience="tenant"'),
        ("tenant", Principal("bob"), "another tenant"),
        ("tenant", BOB, None),
        (None, LOADER, None),
    ],
)
def test_a_caller_who_cannot_see_what_the_loader_wrote_is_explained_once(
    memory, caplog, audience, reader, hint
):
    store = GovernedVectorStore(memory, source="system", audience=audience, principal=LOADER)
    store.add_texts(["Tea is free"])
    with memory.conversation(reader):
        found = store.similarity_search("tea") + store.similarity_search("tea")
    assert bool(found) == (hint is None)
    assert [hint in message for message in caplog.messages] == ([True] if hint else [])


def test_the_retriever_takes_verbose_as_langchains_own_does(store):
    store.add_texts(["tea"])
    assert contents(store.as_retriever().invoke("tea", verbose=False)) == ["tea"]
