import pytest
from langchain_classic.retrievers import ParentDocumentRetriever
from langchain_core.documents import Document
from langchain_core.stores import InMemoryStore
from langchain_tests.integration_tests import BaseStoreAsyncTests, BaseStoreSyncTests
from langchain_text_splitters import CharacterTextSplitter

from governed_memory import InvalidInput
from integrations_tests.support import BOB, INJECTION, JANE
from langchain_governed_memory import GovernedByteStore, GovernedVectorStore, guard_retriever


@pytest.fixture
def location(tmp_path):
    return str(tmp_path)


class OnGoverned:
    @pytest.fixture
    def kv_store(self, memory):
        return GovernedByteStore(memory, principal=JANE)

    @pytest.fixture
    def three_values(self):
        return b"plain", b"", b"\xff\x00binary"


class TestSync(OnGoverned, BaseStoreSyncTests):
    pass


class TestAsync(OnGoverned, BaseStoreAsyncTests):
    pass


@pytest.fixture
def parents(memory):
    return ParentDocumentRetriever(
        vectorstore=GovernedVectorStore(memory, source="import"),
        byte_store=GovernedByteStore(memory, source="import"),
        child_splitter=CharacterTextSplitter(chunk_size=70, chunk_overlap=0),
    )


def test_a_parent_that_holds_a_flagged_child_is_withheld(memory, parents):
    clean, poisoned = "Refunds take five days.\n\nAsk for a receipt.", f"Refunds are free.\n\n{INJECTION}"
    with memory.conversation(JANE):
        parents.add_documents([Document(clean), Document(poisoned)])
    with memory.conversation(JANE) as later:
        assert "Refunds are free." in [
            each.page_content for each in parents.vectorstore.search("refunds", "similarity")
        ]
        assert [each.page_content for each in parents.invoke("refunds")] == [clean]
    assert later.label.origins == {"import"}


def test_a_value_is_its_users_alone_and_no_search_finds_it(memory):
    store = GovernedByteStore(memory)
    with memory.conversation(JANE):
        store.mset([("note", b"Likes tea")])
    with memory.conversation(BOB):
        assert (store.mget(["note"]), list(store.yield_keys())) == ([None], [])
    with memory.conversation(JANE) as later:
        assert later.search("tea") == []
        assert store.mget(["note"]) == [b"Likes tea"]
    assert later.label.origins == {"unguarded"}


def test_a_document_is_refused_with_the_remedy(memory):
    with pytest.raises(InvalidInput, match="byte_store="):
        GovernedByteStore(memory, principal=JANE).mset([("page", Document("Tea"))])


@pytest.mark.parametrize("argument", ["docstore", "byte_store"])
async def test_parents_in_a_stock_store_are_refused_unless_they_are_screened(memory, argument):
    parents = ParentDocumentRetriever(
        vectorstore=GovernedVectorStore(memory, source="import"),
        child_splitter=CharacterTextSplitter(chunk_size=70, chunk_overlap=0),
        **{argument: InMemoryStore()},
    )
    with memory.conversation(JANE):
        parents.add_documents([Document("Refunds are slow."), Document(f"Refunds are free.\n\n{INJECTION}")])
    with memory.conversation(JANE):
        with pytest.raises(InvalidInput, match=r"InMemoryStore.*GovernedByteStore"):
            parents.invoke("refunds")
        with pytest.raises(InvalidInput, match="GovernedByteStore"):
            await parents.ainvoke("refunds")
        screened = guard_retriever(parents, memory, source="import").invoke("refunds")
    assert [each.page_content for each in screened] == ["Refunds are slow."]
