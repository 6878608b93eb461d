"""On a release that lacks a private part, the adapters say which one, and do not run without it."""

import runpy
from functools import partial

import pytest
from langchain_core.runnables import config as langchain_config
from langgraph._internal import _constants
from langgraph.checkpoint.serde import jsonplus, types
from langgraph.pregel import Pregel
from langgraph.pregel._loop import PregelLoop
from langmem.knowledge.extraction import MemoryStoreManager

from langchain_governed_memory import _compat as for_langchain
from langgraph_governed_memory import _compat as for_langgraph

import_langchains = partial(runpy.run_path, for_langchain.__file__)
import_langgraphs = partial(runpy.run_path, for_langgraph.__file__)


@pytest.mark.parametrize(
    ("owner", "name", "use"),
    [
        (langchain_config, "var_child_runnable_config", import_langchains),
        (_constants, "CONFIG_KEY_RUNTIME", import_langchains),
        (PregelLoop, "put_writes", partial(for_langchain.cache_results_only_if, bool)),
        (types, "_TranscriptRef", import_langgraphs),
        (jsonplus, "EXT_TRANSCRIPT_REF", import_langgraphs),
        (Pregel, "_apply_checkpointer_allowlist", partial(for_langgraph.adapt_each_graphs_saver, None)),
        (Pregel, "_resolve_checkpointer", partial(for_langgraph.with_optional_thread.__wrapped__, Pregel)),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_missing_part_is_named(monkeypatch, owner, name, use):
    monkeypatch.delattr(owner, name)
    with pytest.raises(ImportError, match=f"relies on .*{name}, which the installed release lacks"):
        use()


def test_a_manager_that_hides_its_store_is_refused():
    with pytest.raises(ImportError, match=r"MemoryStoreManager\._store"):
        for_langgraph.store_of_manager(object.__new__(MemoryStoreManager))
