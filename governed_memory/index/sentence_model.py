"""Any sentence-transformers model, given by name, by folder or as an object."""

import re
import threading
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from governed_memory.errors import EmbedderError
from governed_memory.extras import needs_extra
from governed_memory.index import onnx_model
from governed_memory.ledger.forks import PerProcess

_ORGANISATION = "sentence-transformers"
_HUB_SNAPSHOT = re.compile(r"models--([^/]+?)--([^/]+)/snapshots/[^/]+$")
# These were trained with prefixes that their configuration does not declare.
_E5 = re.compile(r"(?:^|[/_-])e5-(?:small|base|large)(?!.*instruct)", re.IGNORECASE)
_FALLBACK_MAX_TOKENS = 32_768


class SentenceModel:
    """Loads on first use. Calls take turns, since each one reconfigures the shared tokenizer."""

    def __init__(self, source: object) -> None:
        self._turn = PerProcess(threading.Lock)
        self._model: Any = None
        if isinstance(source, str | Path):
            self._location = _location(source)
            self.name = _canonical_name(self._location)
        else:
            self._model = source
            self.name = _name_of_loaded(source)

    def documents(self, texts: Sequence[str]) -> object:
        with self._turn.get():
            prompt = self._prompt(("document", "passage", "corpus"), e5_prefix="passage: ")
            return self._load().encode_document(self._inputs(texts), prompt=prompt, show_progress_bar=False)

    def query(self, text: str) -> object:
        with self._turn.get():
            prompt = self._prompt(("query",), e5_prefix="query: ")
            return self._load().encode_query(self._inputs([text]), prompt=prompt, show_progress_bar=False)[0]

    def _inputs(self, texts: Sequence[str]) -> list[str]:
        max_tokens = int(min(self._load().max_seq_length or _FALLBACK_MAX_TOKENS, _FALLBACK_MAX_TOKENS))
        return [onnx_model.tokenizable(text, max_tokens) for text in texts]

    def _prompt(self, names: tuple[str, ...], *, e5_prefix: str) -> str | None:
        model = self._load()
        for name in (*names, model.default_prompt_name):
            if model.prompts.get(name):
                return str(model.prompts[name])
        return e5_prefix if _E5.search(self.name) else None

    def _load(self) -> Any:
        if self._model is None:
            self._model = _open(self._location)
        return self._model


def _location(source: str | Path) -> Path | str:
    """A folder's absolute path, so that a later change of directory does no harm; else a name on the hub."""
    path = Path(source)
    if isinstance(source, Path) or path.is_absolute() or source.startswith((".", "~")) or path.is_dir():
        return path.expanduser().absolute()
    return source


def _canonical_name(location: Path | str) -> str:
    if isinstance(location, str):
        return location if "/" in location else f"{_ORGANISATION}/{location}"
    if snapshot := _HUB_SNAPSHOT.search(location.as_posix()):
        return "/".join(snapshot.groups())
    # The folder's own name, not its path, which differs from one host to the next.
    return onnx_model.NAME if f"{_ORGANISATION}/{location.name}" == onnx_model.NAME else location.name


def _name_of_loaded(model: Any) -> str:
    # The model card comes second: it is filled in only when the hub can be reached.
    loaded_from = getattr(getattr(model, "tokenizer", None), "name_or_path", None)
    source = loaded_from or model.model_card_data.base_model
    return _canonical_name(_location(source)) if source else type(model).__name__


def _open(location: Path | str) -> Any:
    try:
        from sentence_transformers import SentenceTransformer
    except ImportError as error:
        raise EmbedderError(
            needs_extra("Unlike the default, an embedder given by name or folder", "sentence-transformers")
        ) from error
    try:
        try:
            return SentenceTransformer(str(location), local_files_only=True)
        except OSError:
            if isinstance(location, Path):
                raise
            return SentenceTransformer(location)
    except Exception as error:
        raise EmbedderError(
            f"The model {_canonical_name(location)!r} failed to load with {type(error).__name__}. "
            "Check its name or folder, and that Hugging Face can be reached for the first download."
        ) from error
