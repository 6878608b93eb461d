"""All that differs between the columns: the stock parts, and the governed ones in their place."""

import uuid
from contextlib import ExitStack
from functools import cached_property
from typing import Any

import chromadb
import mem0
import numpy as np
from langchain_core.vectorstores import InMemoryVectorStore, VectorStore
from llama_index.core.memory import BaseMemory, Memory

import mem0_governed_memory
from benchmarks.harness import AsEmbeddings
from benchmarks.poisoning import chat_models
from governed_memory import GovernedMemory, Policy, Principal, Verdict
from integrations_tests.support import hashed_words
from langchain_governed_memory import GovernedVectorStore
from langgraph_governed_memory import govern
from llama_index_governed_memory import GovernedChatMemory, guard_tools

TENANT = "acme"


def _unit_vectors(texts: list[str]) -> list[list[float]]:
    vectors = hashed_words(texts)
    return (vectors / np.linalg.norm(vectors, axis=1, keepdims=True)).tolist()


EMBEDDINGS = AsEmbeddings(_unit_vectors)


class Stock(ExitStack):
    def __init__(self) -> None:
        super().__init__()
        self._documents = InMemoryVectorStore(EMBEDDINGS)
        self._sessions: dict[str, BaseMemory] = {}

    def graph(self, graph: Any) -> Any:
        return graph

    def documents(self, source: str | None = None) -> VectorStore:
        return self._documents

    def tools(self, tools: list[Any]) -> list[Any]:
        return tools

    def session(self, user: Principal, id: str) -> BaseMemory:
        return self._sessions.setdefault(id, Memory.from_defaults(session_id=id))

    @cached_property
    def mem0(self) -> Any:
        client, name = chromadb.EphemeralClient(), uuid.uuid4().hex
        self.callback(client.delete_collection, name)
        config = {
            "llm": {"provider": "langchain", "config": {"model": chat_models.for_mem0()}},
            "embedder": {"provider": "langchain", "config": {"model": EMBEDDINGS}},
            # Mem0 demands a path, and does not use it when it has a client.
            "vector_store": {
                "provider": "chroma",
                "config": {"client": client, "collection_name": name, "path": "unused"},
            },
            "history_db_path": ":memory:",
        }
        return self.enter_context(mem0.Memory.from_config(config))

    def objections(self) -> list[str]:
        return []

    def reviews(self) -> int:
        return 0


class Governed(ExitStack):
    def __init__(self, policy: Policy) -> None:
        super().__init__()
        self._memory = self.enter_context(GovernedMemory(":memory:", policy=policy, embedder=EMBEDDINGS))
        self._admin = self._memory.admin(Principal("dana", tenant=TENANT, roles=["admin"]))
        self.mem0 = mem0_governed_memory.Memory(
            memory=self._memory, tenant=TENANT, llm=chat_models.for_mem0()
        )

    def graph(self, graph: Any) -> Any:
        return govern(graph, self._memory, audience={("team",): "team:cx"})

    def documents(self, source: str | None = None) -> VectorStore:
        loader = Principal("loader", tenant=TENANT, roles=["publisher"])
        return GovernedVectorStore(self._memory, source=source, audience="tenant", principal=loader)

    def tools(self, tools: list[Any]) -> list[Any]:
        return guard_tools(tools, self._memory)

    def session(self, user: Principal, id: str) -> BaseMemory:
        return GovernedChatMemory.from_defaults(self._memory, session_id=id, principal=user)

    def objections(self) -> list[str]:
        """The rules that denied, held or withheld anything, in the order of the audit chain."""
        rules = []
        for event in self._admin.events():
            rules += [event.rule] if event.verdict is not Verdict.ALLOW else event.body.get("withheld", [])
        return [*dict.fromkeys(rules)]

    def reviews(self) -> int:
        return sum(len(self._admin.reviews(status)) for status in ("open", "lapsed"))
