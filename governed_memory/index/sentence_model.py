"""Any sentence-transformers model, given by name, by folder or as an object."""

import re
import threading
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from governed_memory.index import onnx_model
from governed_memory.index.model_loading import load, located
from governed_memory.ledger.forks import PerProcess

_ORGANISATION = "sentence-transformers"
_HUB_SNAPSHOT = re.compile(r"models--([^/]+?)--([^/]+)/snapshots/[^/]+$")
# These were trained with prefixes that their configuration does not declare.
_E5 = re.compile(r"(?:^|[/_-])e5-(?:small|base|large)(?!.*instruct)", re.IGNORECASE)
_FALLBACK_MAX_TOKENS = 32_768


class SentenceModel:
    """Any sentence-transformers model, given by name, by folder or as an object. It loads on first use.

    Calls hold a lock, since each one reconfigures the shared tokenizer.
    """

    def __init__(self, source: object) -> None:
        self._lock = PerProcess(threading.Lock)
        self._model: Any = None
        if isinstance(source, str | Path):
            self._location = located(source)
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
            self._model = load("SentenceTransformer", self._location, "embedder")
        return self._model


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
    return _canonical_name(located(source)) if source else type(model).__name__
