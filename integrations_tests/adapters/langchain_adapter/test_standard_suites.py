import pytest
from langchain_tests.integration_tests import RetrieversIntegrationTests, VectorStoreIntegrationTests

from integrations_tests.support import JANE
from langchain_governed_memory import GovernedRetriever, GovernedVectorStore


class TestRetriever(RetrieversIntegrationTests):
    retriever_constructor = GovernedRetriever
    retriever_query_example = "tea"

    @pytest.fixture(autouse=True)
    def _filled(self, memory, chat):
        chat.write_many(["Likes tea", "Lives in Leeds", "Has a cat", "Works nights"])
        self.memory = memory

    @property
    def retriever_constructor_params(self):
        return {"memory": self.memory, "principal": JANE}


class TestVectorStore(VectorStoreIntegrationTests):
    @pytest.fixture
    def vectorstore(self, open_memory):
        return GovernedVectorStore(open_memory(embedder=self.get_embeddings()), principal=JANE)
