"""A Mem0 config, read into what a governed memory needs."""

import logging
import os
from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from governed_memory import EmbedderError, GovernedMemory, InvalidInput
from mem0_governed_memory import _compat
from mem0_governed_memory.records import Directory
from mem0_governed_memory.scopes import safe_name

logger = logging.getLogger("governed_memory")

_LEDGER_FILES = ("ledger.sqlite3", "master.key")
_INSTRUCTIONS = ("custom_instructions", "custom_fact_extraction_prompt")
_GOVERNANCE = ("location", "policy", "tenant", "reconcile")
_SECTIONS = ("llm", "embedder", "governance", "version", *_INSTRUCTIONS)
_ADVICE = {
    "history_db_path": "History is stored with the memories.",
    "vector_store": (
        "The vector_store's memories would be left behind: copy them in with import_mem0 or `governed-memory "
        "import --from mem0`, or keep the store where it is, with guard_client. See docs/mem0.md."
    ),
}
_WHERE = 'To say where memories go, add "governance": {"location": "/path/to/memory"}.'


@dataclass(frozen=True)
class Config:
    """The checked sections of a config."""

    sections: Mapping[str, Any]
    governance: Mapping[str, Any]

    @property
    def instructions(self) -> str | None:
        return next((self.sections[name] for name in _INSTRUCTIONS if name in self.sections), None)

    def reconciles(self, given: bool | None) -> bool:
        choice = self.governance.get("reconcile", False) if given is None else given
        if not isinstance(choice, bool):
            raise InvalidInput("reconcile must be True or False.")
        return choice

    def llm(self) -> object:
        if "llm" not in self.sections:
            return None
        return _compat.llm(*self._provider("llm"))

    def embedder(self) -> object:
        return _compat.Embedder(*self._provider("embedder")) if "embedder" in self.sections else None

    def open(self, tenant: str) -> GovernedMemory:
        """Open the memory. One that `import --from mem0` started with no embedder takes the config's."""
        location = self.governance["location"] if "location" in self.governance else _default_location()
        open_memory = partial(GovernedMemory, location, policy=self.governance.get("policy"))
        embedder = self.embedder()
        try:
            return open_memory(embedder=embedder)
        except EmbedderError:
            with open_memory() as memory:
                directory = Directory(memory)
                if not directory.awaits_embedder(tenant):
                    raise
                logger.warning(
                    "Embedding the imported memories with the config's embedder. This is done once."
                )
                memory.reindex(embedder)
                directory.set_awaits_embedder(tenant, awaits=False)
        return open_memory(embedder=embedder)

    def refuse_storage_settings(self) -> None:
        if unused := {*self.sections, *self.governance} & {"embedder", "location", "policy"}:
            raise InvalidInput(f"memory= has its own {min(unused)}. Leave it out of the config.")

    def _provider(self, section: str) -> tuple[str, dict[str, Any]]:
        given = _fields(self.sections[section], section, ("provider", "config"))
        return given.get("provider", "openai"), given.get("config", {})


def read_config(config: object) -> Config:
    """Check a config, which is a dict, a Mem0 `MemoryConfig` or None."""
    if isinstance(config, GovernedMemory):
        raise InvalidInput("The first argument is a Mem0 config. Pass a GovernedMemory as memory=.")
    sections = _fields({} if config is None else config, "The config", _SECTIONS)
    for name in _INSTRUCTIONS:
        if not isinstance(sections.get(name, ""), str):
            raise InvalidInput(f"{name} must be a string.")
    governance = _fields(sections.get("governance", {}), "governance", _GOVERNANCE)
    return Config(sections, governance)


def _default_location() -> str:
    """Return a location that does not depend on the working folder.

    A memory in ./memory, which is the command line's default, is never passed over: the default becomes a
    link to it. If the default is another memory already, the config has to choose.
    """
    stated = os.environ.get("GOVERNED_MEMORY_LOCATION")
    home = Path(stated or Path(os.environ.get("MEM0_DIR") or "~/.mem0", "governed-memory")).expanduser()
    local = Path("memory").resolve()
    if any((local / name).exists() for name in _LEDGER_FILES) and home.resolve() != local:
        if stated or os.path.lexists(home):
            other = "GOVERNED_MEMORY_LOCATION" if stated else home
            raise InvalidInput(f"There is a memory in {local}, and the default is another: {other}. {_WHERE}")
        _link(home, local)
    if home.is_symlink() and not home.exists():
        raise InvalidInput(f"{home} links to a memory that is gone. Mend or remove the link. {_WHERE}")
    return stated or str(home.resolve())


def _link(link: Path, folder: Path) -> None:
    try:
        link.parent.mkdir(parents=True, exist_ok=True)
        link.symlink_to(folder, target_is_directory=True)
    except OSError as error:
        # Another worker of the same application may have made it just now.
        if link.resolve() != folder:
            raise InvalidInput(f"{link} cannot link to {folder}: {error.strerror}. {_WHERE}") from error


def _fields(section: Any, name: str, known: tuple[str, ...]) -> dict[str, Any]:
    if hasattr(section, "model_fields_set"):
        section = {field: getattr(section, field) for field in section.model_fields_set}
    if not isinstance(section, Mapping):
        raise InvalidInput(f"{name} must be a dict, not {type(section).__name__}.")
    given = {key: value for key, value in section.items() if value is not None}
    if unknown := sorted(map(safe_name, given.keys() - known)):
        raise InvalidInput(
            f"{name} does not support {', '.join(unknown)}. Remove {'them' if unknown[1:] else 'it'}."
            + _advice_on(given)
        )
    return given


def _advice_on(given: Mapping[str, Any]) -> str:
    advice = [sentence for name, sentence in _ADVICE.items() if name in given]
    return " ".join(["", _WHERE, *advice]) if advice else ""
