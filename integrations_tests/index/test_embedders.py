import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

from governed_memory.errors import EmbedderError, InvalidInput
from governed_memory.index import models
from governed_memory.index.embedders import resolve_embedder, unit_vectors

MINILM = "sentence-transformers/all-MiniLM-L6-v2"
E5 = "intfloat/e5-small-v2"
AWKWARD_TEXTS = ["", " ", "a\0b", "🎉🎉", "我住在北京", "मुझे चाय पसंद है", "word " * 200 + "zebra " * 200]


@pytest.fixture(scope="module")
def default():
    return resolve_embedder(None)


@pytest.fixture
def hub_requests(monkeypatch):
    """Call it to start recording; requests are then kept in the list that it returns, and never sent."""
    import huggingface_hub

    def record():
        requests = []

        def refuse(client, request, **options):
            requests.append(request)
            raise ConnectionError

        monkeypatch.setattr(type(huggingface_hub.get_session()), "send", refuse)
        return requests

    return record


def lengths(texts):
    return [[len(text), 1] for text in texts]


class RemoteEmbeddings:
    model = "small-3"

    def embed_documents(self, texts):
        return [[2, 0] for _ in texts]

    def embed_query(self, text):
        return [0, 2]


class Hashing:
    def __call__(self, texts):
        yield from lengths(texts)


def test_the_default_ranks_by_meaning(default):
    vectors = default.documents(["The invoice is overdue", "She adopted a puppy", "It rains in Oslo"])
    assert (vectors.shape, vectors.dtype) == ((3, 384), np.float32)
    assert (vectors @ default.query("pet dog")).argmax() == 1


def test_any_text_embeds_the_same_alone_or_in_a_batch(default):
    texts = [*AWKWARD_TEXTS, "lone \ud800"] * 3
    vectors = default.documents(texts)
    np.testing.assert_allclose(np.linalg.norm(vectors, axis=1), 1, atol=1e-5)
    np.testing.assert_allclose(vectors, [default.documents([text])[0] for text in texts], atol=1e-5)


def test_a_huge_text_is_cut_before_it_is_tokenized(default):
    huge = " " * 500_000 + "word " * 100_000
    assert len(models.tokenizable(huge, 256)) < 20_000
    np.testing.assert_allclose(default.query(huge), default.query("word " * 254), atol=1e-5)
    assert default.query("word " * 200 + "zebra " * 54) @ default.query(huge) < 0.99


def test_threads_share_one_load(monkeypatch):
    loads = []
    open_session = models._open_session
    monkeypatch.setattr(models, "_open_session", lambda: loads.append(1) or open_session())
    with ThreadPoolExecutor(8) as pool:
        vectors = list(pool.map(resolve_embedder(None).query, ["tea"] * 8))
    assert len(loads) == 1
    np.testing.assert_allclose(vectors, [vectors[0]] * 8, atol=1e-6)


def test_a_cached_default_makes_no_request(default, hub_requests):
    default.query("fills the cache")
    requests = hub_requests()
    resolve_embedder(None).query("tea")
    assert requests == []


def test_a_failed_download_says_what_to_do(monkeypatch):
    def unreachable(*arguments, **options):
        raise ConnectionError

    monkeypatch.setattr("huggingface_hub.try_to_load_from_cache", lambda *arguments, **options: None)
    monkeypatch.setattr("huggingface_hub.hf_hub_download", unreachable)
    with pytest.raises(EmbedderError, match="hf download"):
        resolve_embedder(None).query("tea")


def test_the_default_does_not_follow_its_repositorys_main_branch(default, tmp_path, monkeypatch):
    """New weights under the old name would be compared with the stored vectors."""
    expected = default.query("tea")
    snapshot = Path(models._model_file("tokenizer.json")).parent
    repository = tmp_path / snapshot.parents[1].name
    (repository / "snapshots/later").mkdir(parents=True)
    (repository / "snapshots/later/tokenizer.json").write_text("changed")
    (repository / "snapshots" / snapshot.name).symlink_to(snapshot)
    (repository / "refs").mkdir()
    (repository / "refs/main").write_text("later")
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path))
    np.testing.assert_allclose(resolve_embedder(None).query("tea"), expected, atol=1e-6)


def test_importing_and_resolving_load_nothing():
    program = (
        "import sys\n"
        "from governed_memory.index.embedders import resolve_embedder\n"
        "resolve_embedder(None).documents([]), resolve_embedder('some/model').name\n"
        "print({'onnxruntime', 'torch', 'huggingface_hub', 'langchain_core'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", program], text=True).strip() == "set()"


@pytest.mark.parametrize(
    ("spec", "name"),
    [
        (None, MINILM),
        (MINILM, MINILM),
        ("all-MiniLM-L6-v2", MINILM),
        (Path("models/all-MiniLM-L6-v2"), MINILM),
        (E5, E5),
        (Path("hub/models--intfloat--e5-small-v2/snapshots/0a1b"), E5),
        ("./models/tuned/", "tuned"),
        (RemoteEmbeddings(), "RemoteEmbeddings:small-3"),
        (lengths, "lengths"),
        (Hashing(), "Hashing"),
    ],
)
def test_names(spec, name):
    assert resolve_embedder(spec).name == name


def test_a_name_attribute_wins():
    hashing = Hashing()
    hashing.name = "hashing-v2"
    assert resolve_embedder(hashing).name == "hashing-v2"


def test_langchain_embeds_queries_its_own_way():
    embedder = resolve_embedder(RemoteEmbeddings())
    assert embedder.documents(("a", "b")).tolist() == [[1, 0], [1, 0]]
    assert embedder.query("a").tolist() == [0, 1]


@pytest.mark.parametrize("function", [lengths, Hashing()])
def test_a_function_serves_queries_too(function):
    assert resolve_embedder(function).query("").tolist() == [0, 1]


@pytest.mark.parametrize("spec", [3, " ", RemoteEmbeddings, {"model": "x"}])
def test_anything_else_is_refused(spec):
    with pytest.raises(InvalidInput, match="embedder="):
        resolve_embedder(spec)


def test_a_missing_extra_says_what_to_install(monkeypatch):
    monkeypatch.setitem(sys.modules, "sentence_transformers", None)
    with pytest.raises(EmbedderError, match=r"pip install ..\[sentence-transformers\]"):
        resolve_embedder(E5).query("tea")


def test_a_failure_is_named_but_not_quoted():
    def failing(texts):
        raise TimeoutError(texts[0])

    with pytest.raises(EmbedderError, match="TimeoutError") as caught:
        resolve_embedder(failing).query("secret")
    assert "secret" not in str(caught.value)
    assert isinstance(caught.value.__cause__, TimeoutError)


def test_vectors_of_any_scale_become_unit_and_zero_stays_zero():
    raw = np.array([[3, 4], [3e300, 4e300], [3e-300, 4e-300], [0, 0]])
    np.testing.assert_allclose(unit_vectors(raw, 4), [[0.6, 0.8]] * 3 + [[0, 0]], atol=1e-6)
    assert raw[0].tolist() == [3, 4]


@pytest.mark.parametrize(
    ("raw", "cause"),
    [
        ([[1.0]], "1 vectors for 2 texts"),
        ([], "0 vectors for 2 texts"),
        ([[1.0], [1.0, 2.0]], "ragged"),
        ([[], []], "empty"),
        ([1.0, 2.0], "shape"),
        ([[1.0], [float("nan")]], "NaN"),
        ([[1.0], [float("inf")]], "infinity"),
        ([["secret"], ["secret"]], "other than numbers"),
        (None, "other than numbers"),
    ],
)
def test_unusable_vectors_are_refused(raw, cause):
    with pytest.raises(EmbedderError, match=cause):
        unit_vectors(raw, 2)


@pytest.mark.torch
def test_onnx_gives_the_vectors_of_sentence_transformers(default):
    from sentence_transformers import SentenceTransformer

    model = SentenceTransformer("all-MiniLM-L6-v2")
    texts = ["Prefers e-mail", "A longer sentence. " * 2_000, *AWKWARD_TEXTS]
    np.testing.assert_allclose(default.documents(texts), model.encode(texts), atol=1e-4)
    for spec in (model, "all-MiniLM-L6-v2"):
        embedder = resolve_embedder(spec)
        assert embedder.name == default.name
        np.testing.assert_allclose(embedder.documents(texts), default.documents(texts), atol=1e-4)


@pytest.mark.torch
def test_e5_gets_its_prefixes():
    from sentence_transformers import SentenceTransformer

    model = SentenceTransformer(E5)
    expected = model.encode(["query: tea", "passage: tea"], normalize_embeddings=True)
    for spec in (model, E5):
        embedder = resolve_embedder(spec)
        np.testing.assert_allclose([embedder.query("tea"), *embedder.documents(["tea"])], expected, atol=1e-5)


@pytest.mark.torch
def test_a_saved_model_keeps_its_own_prompts(default, tmp_path):
    from sentence_transformers import SentenceTransformer

    folder = tmp_path / "tuned"
    SentenceTransformer(MINILM, prompts={"query": "ask: ", "passage": "tell: "}).save(str(folder))
    embedder = resolve_embedder(folder)
    assert embedder.name == resolve_embedder(SentenceTransformer(str(folder))).name == "tuned"
    np.testing.assert_allclose(embedder.query("tea"), default.query("ask: tea"), atol=1e-4)
    np.testing.assert_allclose(embedder.documents(["tea"]), default.documents(["tell: tea"]), atol=1e-4)


@pytest.mark.torch
def test_a_missing_folder_is_an_embedder_error(tmp_path):
    with pytest.raises(EmbedderError, match="name or folder"):
        resolve_embedder(tmp_path / "absent").query("tea")


@pytest.mark.torch
@pytest.mark.parametrize("name", [E5, "all-MiniLM-L6-v2"])
def test_a_cached_model_makes_no_request(name, hub_requests):
    resolve_embedder(name).query("fills the cache")
    requests = hub_requests()
    resolve_embedder(name).query("tea")
    assert requests == []


@pytest.mark.torch
def test_a_multilingual_model_searches_across_languages():
    embedder = resolve_embedder("sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2")
    vectors = embedder.documents(["Die Rechnung ist überfällig", "我对花生过敏", "Mi perro se llama Toby"])
    queries = ["unpaid invoice", "peanut allergy", "the dog's name"]
    assert [(vectors @ embedder.query(query)).argmax() for query in queries] == [0, 1, 2]
