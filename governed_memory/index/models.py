"""The embedding models that are built in: the default one, and any of sentence-transformers."""

import os
import re
import threading
import unicodedata
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
from numpy.typing import NDArray

from governed_memory.errors import EmbedderError
from governed_memory.extras import needs_extra
from governed_memory.ledger.forks import PerProcess

if TYPE_CHECKING:
    from tokenizers import Tokenizer
DEFAULT_MODEL = "sentence-transformers/all-MiniLM-L6-v2"
_REPOSITORY = "Xenova/all-MiniLM-L6-v2"
# Other weights under the same name would be compared with the stored vectors.
_REVISION = "751bff37182d3f1213fa05d7196b954e230abad9"
_DIMENSIONS = 384
_MAX_TOKENS = 256
_BATCH_SIZE = 16
# Far more than any language needs for one token, so cutting here leaves the kept tokens as they were.
_CHARS_PER_TOKEN = 64
_ORGANISATION = "sentence-transformers"
_HUB_SNAPSHOT = re.compile(r"models--([^/]+?)--([^/]+)/snapshots/[^/]+$")
# These were trained with prefixes that their configuration does not declare.
_E5 = re.compile(r"(?:^|[/_-])e5-(?:small|base|large)(?!.*instruct)", re.IGNORECASE)
_FALLBACK_MAX_TOKENS = 32_768
_UNKNOWN_TOKENS = ("[UNK]", "<unk>")
# Of an English vocabulary's tokens, 94% are ASCII; of a multilingual or a Chinese one's, under 70%.
_ENGLISH_VOCABULARY = 0.9


def model_location(source: str | Path) -> Path | str:
    """A folder's absolute path, so that a later change of directory does no harm; else a name on the hub."""
    path = Path(source)
    if isinstance(source, Path) or path.is_absolute() or source.startswith((".", "~")) or path.is_dir():
        return path.expanduser().absolute()
    return source


def load_model(kind: Literal["SentenceTransformer", "CrossEncoder"], location: Path | str, role: str) -> Any:
    """Load a model from the cache, or else from the hub. `role` is what error messages call it."""
    try:
        import sentence_transformers
    except ImportError as error:
        raise EmbedderError(
            needs_extra(f"Giving the {role} by name or folder", "sentence-transformers")
        ) from error
    model_class = getattr(sentence_transformers, kind)
    try:
        try:
            return model_class(str(location), local_files_only=True)
        except OSError:
            if isinstance(location, Path):
                raise
            return model_class(location)
    except Exception as error:
        raise EmbedderError(
            f"The {role} {str(location)!r} failed to load with {type(error).__name__}. "
            "Check its name or folder, and that Hugging Face can be reached for the first download."
        ) from error


class OnnxMiniLM:
    """all-MiniLM-L6-v2 on ONNX Runtime, which gives sentence-transformers' vectors without loading torch.

    It loads on first use, and is safe to call from many threads.
    """

    def __init__(self) -> None:
        self._loading = PerProcess(threading.Lock)
        # A session's threads stay behind in a fork, so a child loads its own.
        self._loaded = PerProcess(lambda: (_open_tokenizer(), _open_session()))

    def encode(self, texts: Sequence[str]) -> NDArray[np.float32]:
        """Return each text's mean token vector, not yet of unit length."""
        tokenizer, session = self._load()
        vectors = np.empty((len(texts), _DIMENSIONS), dtype=np.float32)
        # Texts of like length share a batch, so little time goes on padding.
        by_length = sorted(range(len(texts)), key=lambda row: len(texts[row]))
        for start in range(0, len(texts), _BATCH_SIZE):
            rows = by_length[start : start + _BATCH_SIZE]
            token_ids = [tokenizer.encode(tokenizable(texts[row], _MAX_TOKENS)).ids for row in rows]
            vectors[rows] = _mean_token_vectors(session, token_ids)
        return vectors

    def share_read(self, text: str) -> float:
        return _share_read(self._load()[0], tokenizable(text, _MAX_TOKENS), is_english=True)

    def _load(self) -> tuple["Tokenizer", Any]:
        with self._loading.get():
            return self._loaded.get()


def tokenizable(text: str, max_tokens: int) -> str:
    """Cut what a model would truncate anyway, and replace lone surrogates, which tokenizers refuse."""
    max_chars = max_tokens * _CHARS_PER_TOKEN
    if len(text) > max_chars:
        text = " ".join(text.split(maxsplit=max_tokens))[:max_chars]
    return text.encode(errors="replace").decode()


def _share_read(tokenizer: "Tokenizer", text: str, *, is_english: bool) -> float:
    """The share of the text's characters, apart from punctuation, that mean something to the model.

    All unknown tokens look alike to it. An English model also has a token for each letter of some other
    scripts, but never learned their words: to it, any two texts in Russian or Chinese are similar.
    """
    encoding = tokenizer.encode(text, add_special_tokens=False)
    total = unread = 0
    for token, (start, end) in zip(encoding.tokens, encoding.offsets, strict=True):
        size = sum(unicodedata.category(character)[0] not in "PZ" for character in text[start:end])
        total += size
        if token in _UNKNOWN_TOKENS or (is_english and not token.isascii()):
            unread += size
    return 1 - unread / max(total, 1)


def _mean_token_vectors(session: Any, token_ids: list[list[int]]) -> NDArray[np.float32]:
    lengths = np.array([len(ids) for ids in token_ids])
    real = np.arange(lengths.max()) < lengths[:, None]
    padded = np.zeros(real.shape, dtype=np.int64)
    padded[real] = np.concatenate(token_ids)
    inputs = {
        "input_ids": padded,
        "attention_mask": real.astype(np.int64),
        "token_type_ids": np.zeros_like(padded),
    }
    (token_vectors,) = session.run(["last_hidden_state"], inputs)
    return np.asarray((token_vectors * real[:, :, None]).sum(axis=1) / lengths[:, None], dtype=np.float32)


def _open_tokenizer() -> "Tokenizer":
    from tokenizers import Tokenizer

    tokenizer = Tokenizer.from_file(_model_file("tokenizer.json"))
    # The file pads and truncates to 128, unlike sentence-transformers.
    tokenizer.no_padding()
    tokenizer.enable_truncation(_MAX_TOKENS)
    return tokenizer


def _open_session() -> Any:
    # Only the variable stops the start-up event and the device id; only the call works after start-up.
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    import onnxruntime

    onnxruntime.disable_telemetry_events()
    options = onnxruntime.SessionOptions()
    # Idle workers would otherwise spin, and take the processor from the rest of a search.
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    return onnxruntime.InferenceSession(
        _model_file("onnx/model.onnx"), options, providers=["CPUExecutionProvider"]
    )


def _model_file(filename: str) -> str:
    import huggingface_hub

    cached = huggingface_hub.try_to_load_from_cache(_REPOSITORY, filename, revision=_REVISION)
    if isinstance(cached, str):
        return cached
    try:
        return huggingface_hub.hf_hub_download(_REPOSITORY, filename, revision=_REVISION)
    except Exception as error:
        raise EmbedderError(
            f"The default model is not cached, and its download failed with {type(error).__name__}. "
            f"Run `hf download {_REPOSITORY} tokenizer.json onnx/model.onnx --revision {_REVISION}` where "
            "Hugging Face can be reached and point HF_HOME at that cache, or pass another embedder=."
        ) from error


class SentenceModel:
    """Any sentence-transformers model, given by name, by folder or as an object. It loads on first use.

    Calls hold a lock, since each one reconfigures the shared tokenizer.
    """

    def __init__(self, source: object) -> None:
        self._lock = PerProcess(threading.Lock)
        self._model: Any = None
        self._is_english: bool | None = None
        if isinstance(source, str | Path):
            self._location = model_location(source)
            self.name = _canonical_name(self._location)
        else:
            self._model = source
            self.name = _name_of_loaded(source)

    def documents(self, texts: Sequence[str]) -> object:
        with self._lock.get():
            prompt = self._prompt(("document", "passage", "corpus"), e5_prefix="passage: ")
            return self._load().encode_document(self._inputs(texts), prompt=prompt, show_progress_bar=False)

    def query(self, text: str) -> object:
        with self._lock.get():
            prompt = self._prompt(("query",), e5_prefix="query: ")
            return self._load().encode_query(self._inputs([text]), prompt=prompt, show_progress_bar=False)[0]

    def share_read(self, text: str) -> float:
        with self._lock.get():
            # Only transformers' fast tokenizers say which characters each token stands for.
            tokenizer = getattr(getattr(self._load(), "tokenizer", None), "backend_tokenizer", None)
            if tokenizer is None:
                return 1
            if self._is_english is None:
                tokens = tokenizer.get_vocab()
                self._is_english = sum(map(str.isascii, tokens)) > _ENGLISH_VOCABULARY * len(tokens)
            return _share_read(tokenizer, self._inputs([text])[0], is_english=self._is_english)

    def _inputs(self, texts: Sequence[str]) -> list[str]:
        max_tokens = int(min(self._load().max_seq_length or _FALLBACK_MAX_TOKENS, _FALLBACK_MAX_TOKENS))
        return [tokenizable(text, max_tokens) for text in texts]

    def _prompt(self, names: tuple[str, ...], *, e5_prefix: str) -> str | None:
        model = self._load()
        for name in (*names, model.default_prompt_name):
            if model.prompts.get(name):
                return str(model.prompts[name])
        return e5_prefix if _E5.search(self.name) else None

    def _load(self) -> Any:
        if self._model is None:
            self._model = load_model("SentenceTransformer", self._location, "embedder")
        return self._model


def _canonical_name(location: Path | str) -> str:
    if isinstance(location, str):
        return location if "/" in location else f"{_ORGANISATION}/{location}"
    if snapshot := _HUB_SNAPSHOT.search(location.as_posix()):
        return "/".join(snapshot.groups())
    # The folder's own name, not its path, which differs from one host to the next.
    return DEFAULT_MODEL if f"{_ORGANISATION}/{location.name}" == DEFAULT_MODEL else location.name


def _name_of_loaded(model: Any) -> str:
    # The model card comes second: it is filled in only when the hub can be reached.
    loaded_from = getattr(getattr(model, "tokenizer", None), "name_or_path", None)
    source = loaded_from or model.model_card_data.base_model
    return _canonical_name(model_location(source)) if source else type(model).__name__
