"""Finding and loading a sentence-transformers model, whether it embeds or reranks."""

from pathlib import Path
from typing import Any, Literal

from governed_memory.errors import EmbedderError
from governed_memory.extras import needs_extra


def located(source: str | Path) -> Path | str:
    """A folder's absolute path, so that a later change of directory does no harm; else a name on the hub."""
    path = Path(source)
    if isinstance(source, Path) or path.is_absolute() or source.startswith((".", "~")) or path.is_dir():
        return path.expanduser().absolute()
    return source


def load(kind: Literal["SentenceTransformer", "CrossEncoder"], location: Path | str, role: str) -> Any:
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
