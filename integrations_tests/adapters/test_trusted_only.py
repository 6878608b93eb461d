"""`trusted_only=True`, on every read and through every adapter."""

import pytest
from fastapi.testclient import TestClient
from llama_index.core.schema import TextNode
from llama_index.core.vector_stores import VectorStoreQuery

import langchain_governed_memory as langchain
import llama_index_governed_memory as llama_index
from fastapi_governed_memory import Client, create_app
from governed_memory import InvalidInput, Principal, Trust
from integrations_tests.cli.conftest import run, run_json  # noqa: F401
from integrations_tests.importing.conftest import opened  # noqa: F401
from langgraph_governed_memory import GovernedStore
from mem0_governed_memory import Memory

JANE, BOB = (Principal(user, agent="bot") for user in ("jane", "bob"))
KEYS = ("trusted", "imported")


@pytest.fixture
def location():
    return ":memory:"


def fill(memory):
    for key, source in zip(KEYS, ("user", "import"), strict=True):
        memory.conversation(JANE).write(f"Tea, {key}", key=key, namespace=("notes", key), source=source)
    return memory


def address(key):
    return {"key": key, "namespace": ("notes", key)}


READS = {
    "search": lambda chat, **only: chat.search("tea", **only),
    "past search": lambda chat, **only: chat.search("tea", include_history=True, **only),
    "context": lambda chat, **only: chat.context("tea", min_score=0, **only),
    "list": lambda chat, **only: chat.list(**only),
    "namespaces": lambda chat, **only: chat.namespaces(**only),
    "get": lambda chat, **only: [chat.get(**address(key), **only) for key in KEYS],
    "get_many": lambda chat, **only: chat.get_many(map(address, KEYS), **only),
    "history": lambda chat, **only: [chat.history(**address(key), **only) for key in KEYS],
}


def through_the_store(memory, **only):
    store = GovernedStore(memory, **only)
    found = [store.search(("notes",), query="tea"), store.search(("notes",)), store.list_namespaces()]
    return [*found, *(store.get(("notes", key), key) for key in KEYS)]


ADAPTERS = {
    "retriever": lambda memory, **only: langchain.GovernedRetriever(memory=memory, **only).invoke("tea"),
    "vector store": lambda memory, **only: langchain.GovernedVectorStore(memory).similarity_search(
        "tea", **only
    ),
    "store": through_the_store,
    "LlamaIndex retriever": lambda memory, **only: llama_index.GovernedRetriever(memory, **only).retrieve(
        "tea"
    ),
    "chat memory": lambda memory, **only: llama_index.GovernedChatMemory.from_defaults(memory, **only).get(
        "tea"
    ),
    "Mem0 search": lambda memory, **only: Memory(memory=memory).search("tea", user_id="jane", **only),
    "Mem0 get_all": lambda memory, **only: Memory(memory=memory).get_all(user_id="jane", **only),
}


@pytest.mark.parametrize("name", [*READS, *ADAPTERS])
@pytest.mark.parametrize(("only", "trust"), [(True, Trust.TRUSTED), (False, Trust.UNVERIFIED)])
def test_a_read_leaves_the_conversation_trusted_only_if_asked(memory, name, only, trust):
    with fill(memory).conversation(JANE) as chat:
        found = (
            READS[name](chat, trusted_only=only)
            if name in READS
            else ADAPTERS[name](memory, trusted_only=only)
        )
        assert chat.label.trust is trust
    assert "user" in chat.label.origins
    assert ("imported" in str(found)) is not only


@pytest.mark.parametrize(
    ("mode", "withheld"),
    [("enforce", {"trust.unverified": 3, "trust.untrusted": 1}), ("monitor", {"trust.unverified": 4})],
)
def test_its_own_and_a_peers_records_are_withheld_and_counted_in_every_mode(open_memory, mode, withheld):
    memory = fill(open_memory({"mode": mode}))
    memory.conversation(BOB).write("Bob's word", source="user", audience="agent:bot")
    memory.conversation(JANE).write("An e-mail", source="email")
    chat = memory.conversation(JANE)
    chat.write("Its own", source="import", independent=True)
    found = chat.list(trusted_only=True)
    assert ([record.text for record in found], found.withheld) == (["Tea, trusted"], withheld)


@pytest.mark.parametrize(
    "options", [{"trusted_only": "yes"}, {"trusted_only": True, "include_untrusted": True}]
)
def test_a_bad_or_contradictory_option_is_refused(chat, options):
    with pytest.raises(InvalidInput, match="trusted_only"):
        chat.list(**options)


@pytest.mark.parametrize(("only", "ids"), [(True, ["user"]), (False, ["import", "user"])])
def test_in_llama_indexs_vector_store(memory, only, ids):
    for source in ("user", "import"):
        llama_index.GovernedVectorStore(memory, principal=JANE, source=source).add(
            [TextNode(id_=source, text="Tea")]
        )
    store = llama_index.GovernedVectorStore(memory, principal=JANE, trusted_only=only)
    assert sorted(store.query(VectorStoreQuery(query_str="tea", similarity_top_k=5)).ids) == ids


def test_over_http(memory):
    key = fill(memory).admin(Principal("dana", roles=["admin"])).create_key(users=["jane"])
    with TestClient(create_app(memory)) as http:
        chat = Client("http://testserver", key.secret, http=http).conversation("t", user="jane")
        assert chat.search("tea", trusted_only=True).withheld == {"trust.unverified": 1}
        assert chat.get(**address("imported"), trusted_only=True) is None


def test_on_the_command_line(run_json, opened):  # noqa: F811
    fill(opened())
    found = run_json(
        "search tea --user jane --trusted-only --embedder integrations_tests.support:hashed_words"
    )
    assert found["withheld"] == {"trust.unverified": 1}
