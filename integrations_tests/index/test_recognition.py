"""An embedder is known by what it returns."""

import numpy as np
import pytest
from llama_index.core.embeddings import BaseEmbedding
from sqlalchemy import delete

from governed_memory import EmbedderError, Principal
from governed_memory.engine.doctor import diagnose
from governed_memory.index.embedders import SAMPLE_TEXT
from governed_memory.ledger.maintenance import write_vectors
from governed_memory.ledger.schema import settings
from governed_memory.ledger.transaction import FINGERPRINT_SETTING
from integrations_tests.support import JANE, hashed_words, texts

OTHER = "not another model of that name"


class Deployment:
    """As with Azure's, nothing that is visible says which model answers."""

    def __init__(self, shift=0, jitter=0.0):
        self._shift, self._jitter, self.asked = shift, jitter, []

    def embed_documents(self, batch):
        self.asked += batch
        vectors = np.roll(hashed_words(batch), self._shift, axis=1)
        return vectors * np.random.default_rng(len(self.asked)).normal(1, self._jitter, vectors.shape)

    def embed_query(self, text):
        return self.embed_documents([text])[0]


@pytest.fixture
def first(open_memory):
    memory = open_memory(embedder=Deployment())
    memory.conversation(JANE).write("Drinks tea")
    return memory


def forget_fingerprint(memory):
    with write_vectors(memory._core.ledger) as ledger:
        ledger._connection.execute(delete(settings).where(settings.c.name == FINGERPRINT_SETTING))


def test_another_model_of_the_same_name_and_size_is_refused(open_memory, first):
    other = open_memory(embedder=Deployment(shift=1))
    chat = other.conversation(JANE)
    # A search that embeds nothing must not vouch for the calls after it.
    assert texts(chat.search(vector=hashed_words(["tea"])[0])) == ["Drinks tea"]
    for call in (chat.search, chat.write, other.conversation(Principal("olga", tenant="new")).write):
        with pytest.raises(EmbedderError, match=OTHER):
            call("tea")
    assert texts(chat.list()) == ["Drinks tea"]


@pytest.mark.parametrize("same", [Deployment(jitter=0.05), hashed_words], ids=["jitter", "renamed"])
def test_the_same_model_is_accepted(open_memory, first, same):
    chat = open_memory(embedder=same).conversation(JANE)
    chat.write("Likes green tea")
    assert len(chat.search("tea")) == len(first.conversation(JANE).search("tea")) == 2


def test_it_is_sampled_once_and_only_when_it_is_needed_anyway(open_memory, first):
    deployment = Deployment()
    chat = open_memory(embedder=deployment).conversation(JANE)
    chat.write("Unsearched", index=False)
    chat.write("Brings its own", vector=hashed_words(["own"])[0])
    assert len(chat.list()) == 3
    assert deployment.asked == []
    chat.search("tea")
    chat.write("Rum")
    assert deployment.asked == [SAMPLE_TEXT, "tea", "Rum"]


def test_a_memory_without_a_fingerprint_goes_by_name_until_its_next_write(open_memory, first):
    forget_fingerprint(first)
    with pytest.raises(EmbedderError, match="not 'hashed_words'"):
        open_memory(embedder=hashed_words)
    chat = open_memory(embedder=Deployment()).conversation(JANE)
    assert texts(chat.search("tea")) == ["Drinks tea"]
    chat.write("Drinks rum")
    with pytest.raises(EmbedderError, match=OTHER):
        open_memory(embedder=Deployment(shift=1)).conversation(JANE).search("tea")


@pytest.mark.parametrize("has_fingerprint", [True, False])
def test_reindex_changes_to_a_model_of_the_same_name(open_memory, first, has_fingerprint):
    if not has_fingerprint:
        forget_fingerprint(first)
    assert first.reindex(Deployment(shift=1)).records == 1
    assert first.reindex(Deployment(shift=1)).records == 0
    (hit,) = open_memory(embedder=Deployment(shift=1)).conversation(JANE).search("Drinks tea")
    assert hit.score == pytest.approx(1)
    with pytest.raises(EmbedderError, match=OTHER):
        open_memory(embedder=Deployment()).conversation(JANE).search("tea")


def test_the_doctor_tells_them_apart(location, first):
    def finding(embedder):
        return next(
            each for each in diagnose(str(location), embedder, None, None) if each.check == "embedder"
        )

    assert finding(Deployment()).status == "ok"
    assert OTHER in finding(Deployment(shift=1)).message


def test_a_llama_index_embedding_embeds_texts_and_queries_each_its_own_way(open_memory):
    class Asymmetric(BaseEmbedding):
        def _get_text_embedding(self, text):
            return hashed_words([text])[0].tolist()

        def _get_query_embedding(self, query):
            return self._get_text_embedding(query.replace("beverage", "Drinks tea"))

        async def _aget_query_embedding(self, query):
            return self._get_query_embedding(query)

    chat = open_memory(embedder=Asymmetric(model_name="tiny")).conversation(JANE)
    chat.write_many(["Drinks tea", "Owns a bicycle"])
    (hit,) = chat.search("beverage", k=1)
    assert (hit.record.text, hit.score) == ("Drinks tea", pytest.approx(1))
