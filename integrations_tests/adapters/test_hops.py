"""`hops` through every adapter, and the relations that a model finds."""

import json

import pytest
from fastapi.testclient import TestClient
from llama_index.core.llms import ChatMessage
from llama_index.core.schema import TextNode

import langchain_governed_memory as langchain
import llama_index_governed_memory as llama_index
from fastapi_governed_memory import Client, create_app
from governed_memory import Principal
from integrations_tests.cli.conftest import run, run_json  # noqa: F401
from integrations_tests.facts.scripting import state, tell
from integrations_tests.importing.conftest import opened  # noqa: F401
from langgraph_governed_memory import GovernedStore
from mcp_governed_memory import tools
from mem0_governed_memory import Memory

JANE = Principal("jane", agent="bot")
FIRST, SECOND, ASIDE = "Bob works for Acme", "Acme belongs to Carol", "Dave works hard for money"
QUERY = "Bob works for"


@pytest.fixture
def location():
    return ":memory:"


def fill(memory, namespace=()):
    items = [{"text": text, "key": text} for text in (FIRST, SECOND, ASIDE)]
    memory.conversation(JANE).write_many(items, source="user", namespace=namespace)
    return memory


def through_llama_indexs_store(memory, hops):
    store = llama_index.GovernedVectorStore(memory, principal=JANE, hops=hops)
    store.add([TextNode(text=text) for text in (FIRST, SECOND, ASIDE)])
    return store.as_index().as_retriever(similarity_top_k=1).retrieve(QUERY)


def over_http(memory, hops):
    key = fill(memory).admin(Principal("dana", roles=["admin"])).create_key(users=["jane"])
    with TestClient(create_app(memory)) as http:
        chat = Client("http://testserver", key.secret, http=http).conversation("t", user="jane")
        assert chat.write("x", relations=[("a", "b", "c")], entities=["d"]).relations == (("a", "b", "c"),)
        hits = chat.search(QUERY, 1, hops=hops)
    assert hits[-1].via == (hits[0].record.id,) * (hops - 1)
    return hits


SEARCHES = {
    "langchain retriever": lambda memory, hops: langchain.GovernedRetriever(
        memory=fill(memory), principal=JANE, k=1, hops=hops
    ).invoke(QUERY),
    "langchain store": lambda memory, hops: langchain.GovernedVectorStore(
        fill(memory), principal=JANE
    ).similarity_search(QUERY, 1, hops=hops),
    "langgraph": lambda memory, hops: GovernedStore(fill(memory, "n"), principal=JANE, hops=hops).search(
        ("n",), query=QUERY, limit=1
    ),
    "langgraph, several spaces": lambda memory, hops: GovernedStore(
        fill(memory), principal=JANE, hops=hops, unfiled_under="n"
    ).search(("n",), query=QUERY, limit=1),
    "llama_index retriever": lambda memory, hops: llama_index.GovernedRetriever(
        fill(memory), principal=JANE, k=1, hops=hops
    ).retrieve(QUERY),
    "llama_index store": through_llama_indexs_store,
    "llama_index memory": lambda memory, hops: llama_index.GovernedChatMemory.from_defaults(
        fill(memory), principal=JANE, recall_k=1, hops=hops
    ).get(QUERY),
    "mem0": lambda memory, hops: Memory(memory=fill(memory)).search(
        QUERY, user_id="jane", top_k=1, hops=hops
    ),
    "mcp": lambda memory, hops: tools.recall(
        tools.Client(fill(memory), JANE, "c", "agent"), tools.Recall(query=QUERY, k=1, hops=hops)
    ),
    "http": over_http,
}


@pytest.mark.parametrize("hops", [1, 2])
@pytest.mark.parametrize("search", SEARCHES)
def test_a_second_hop_adds_the_linked_record(memory, search, hops):
    found = repr(SEARCHES[search](memory, hops))
    assert (FIRST in found, SECOND in found, ASIDE in found) == (True, hops == 2, False)


def test_on_the_command_line(run_json, opened):  # noqa: F811
    fill(opened())
    first, second = run_json(
        "search Bob -k 1 --hops 2 --user jane --embedder integrations_tests.support:hashed_words"
    )["hits"]
    assert (second["text"], second["via"]) == (SECOND, [first["id"]])


def test_remember_keeps_a_facts_relations_while_it_holds(chat):
    malformed = [["Bob", "likes"], "Bob", ["Bob", "", "tea"], [1, 2, 3]]
    tell(chat, state("bob employer", FIRST, relations=[["Bob", "works for", "Acme"], *malformed]))
    assert [each[:3] for each in chat.related("Bob").relations] == [("Bob", "works for", "Acme")]
    moved = state("bob employer", "Bob works for Globex", relations=[["Bob", "works for", "Globex"]])
    tell(chat, moved, links={FIRST: "ends"})
    assert [each.object for each in chat.related("Bob").relations] == ["Globex"]


def test_remember_keeps_no_relation_to_what_it_redacted(open_memory):
    chat = open_memory({"sensitive": {"card": "redact"}}).conversation(JANE)
    (change,) = tell(
        chat, state("card", "Bob has 4111 1111 1111 1111", relations=[["Bob", "has", "4111 1111"]])
    )
    assert change.record.relations == ()


def test_mem0_stores_and_returns_relations(memory):
    reply = json.dumps({"facts": [{"text": FIRST, "relations": [["Bob", "works for", "Acme"]]}, SECOND]})
    shim = Memory(memory=memory)
    assert len(shim.add("some news", user_id="jane", llm=lambda _: reply)["results"]) == 2
    relation = {"source": "Bob", "relationship": "works for", "destination": "Acme"}
    assert shim.search("Bob", user_id="jane")["relations"] == [relation]


def test_in_llama_index_earlier_questions_do_not_crowd_out_the_answer(memory):
    def session():
        return llama_index.GovernedChatMemory.from_defaults(memory, principal=JANE)

    asked = [
        f"{hello}what is my dog called{end}" for hello in ("", "Hi! ", "Sorry. ") for end in ("?", "", "??")
    ]
    told = ["Our dog answers to Rex.", *(f"I like number {n}." for n in range(6))]
    for text in [*told, *asked, "Can you book Luigi's for Anna's birthday?"]:
        session().put(ChatMessage(role="user", content=text))
    recalled = session().get("What is my dog called?")[-1].content
    assert "Rex" in recalled and recalled.count("what is my dog") == 1
    assert "Luigi" in session().get("When is Anna's birthday")[-1].content
