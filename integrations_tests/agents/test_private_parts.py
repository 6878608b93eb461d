"""An adapter refuses to load on a release of its framework that lacks a private part that it needs."""

import runpy

import pytest
from langgraph._internal import _constants
from langgraph.prebuilt import ToolNode
from llama_index.core.agent.workflow import BaseWorkflowAgent
from llama_index.core.chat_engine import SimpleChatEngine

from langchain_governed_memory import _compat as langchain
from llama_index_governed_memory import _compat as llama_index


@pytest.mark.parametrize(
    ("owner", "method", "missing"),
    [(SimpleChatEngine, "__init__", "_memory"), (BaseWorkflowAgent, "aggregate_tool_results", "memory")],
)
def test_llama_index(monkeypatch, owner, method, missing):
    monkeypatch.setattr(owner, method, lambda self: None)
    with pytest.raises(ImportError, match=f"has no '{missing}'"):
        runpy.run_path(llama_index.__file__)


def test_langgraphs_config_keys(monkeypatch):
    monkeypatch.delattr(_constants, "CONFIG_KEY_SCRATCHPAD")
    with pytest.raises(ImportError, match="CONFIG_KEY_SCRATCHPAD"):
        runpy.run_path(langchain.__file__)


def test_a_tool_nodes_methods(monkeypatch):
    monkeypatch.delattr(ToolNode, "_execute_tool_async")
    with pytest.raises(ImportError, match=r"ToolNode\._execute_tool_async"):
        langchain.wrap_tool_execution(print)
