"""`--embedder`: from its text to what `GovernedMemory` takes as `embedder=`."""

import pkgutil
import re
import sys
from collections.abc import Mapping
from pathlib import Path

from governed_memory import GovernedMemory
from governed_memory.cli.output import CommandError

_MEM0_PROVIDER = re.compile(r"mem0:(?P<provider>\w+):(?P<model>.+)")
_OBJECT = re.compile(r"[\w.]+:[\w.]+")


def load_embedder(name: str | None) -> object:
    """Load mem0:PROVIDER:MODEL or MODULE:NAME. Any other name is a sentence-transformers model's.

    It is never taken from the ledger, which does not record the endpoint that the texts may be sent to.
    """
    if name is None or Path(name).exists():
        return name
    if match := _MEM0_PROVIDER.fullmatch(name):
        return _from_mem0({"embedder": {"provider": match["provider"], "config": {"model": match["model"]}}})
    if not _OBJECT.fullmatch(name):
        return name
    found = _imported(name)
    return _from_mem0(found) if isinstance(found, Mapping) else found


def leave_embedder_to_mem0(memory: GovernedMemory, tenant: str) -> None:
    """If nothing has chosen the memory's embedder yet, let the application's Mem0 config choose it."""
    from mem0_governed_memory.records import Directory

    with memory._core.ledger.snapshot("") as ledger:
        is_chosen = memory.embedder is not None or ledger.embedding is not None
    if not is_chosen:
        Directory(memory).set_awaits_embedder(tenant, awaits=True)


def _imported(name: str) -> object:
    # As `python -m` does, so that the application's own modules are found.
    sys.path.insert(0, folder := str(Path.cwd()))
    try:
        return pkgutil.resolve_name(name)
    except (ImportError, AttributeError, ValueError) as error:
        raise CommandError(f"--embedder {name} cannot be loaded: {error}. Run this in its folder.") from error
    finally:
        sys.path.remove(folder)


def _from_mem0(config: Mapping[str, object]) -> object:
    from mem0_governed_memory.config import read_config

    if config.get("embedder") is None:
        raise CommandError("That Mem0 config has no embedder section. Leave --embedder out.")
    return read_config({"embedder": config["embedder"]}).embedder()
