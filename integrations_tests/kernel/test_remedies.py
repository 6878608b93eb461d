"""Reasons and remedies go over HTTP and MCP and into the console, where Python means nothing."""

import ast
import re
from pathlib import Path

import pytest

from governed_memory import kernel

PYTHON = re.compile(r"\badmin\.\w|\w=|\bPrincipal\b|with chat")
GATES = [path for path in Path(kernel.__file__).parent.glob("*.py") if "Cause" in path.read_text()]


@pytest.mark.parametrize(
    "path", [*GATES, Path(kernel.__file__).with_name("remedies.py")], ids=lambda p: p.name
)
def test_no_sentence_of_a_gate_is_python(path):
    nodes = list(ast.walk(ast.parse(path.read_text())))
    docstrings = {node.value for node in nodes if isinstance(node, ast.Expr)}
    strings = [node.value for node in nodes if isinstance(node, ast.Constant) and node not in docstrings]
    assert [each for each in strings if isinstance(each, str) and " " in each and PYTHON.search(each)] == []
