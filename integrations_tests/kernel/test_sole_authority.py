"""Nothing outside the kernel makes a decision, or changes what one says."""

import ast
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
CLASSES = {"Decision", "Cause"}
FIELDS = {"verdict", "rule", "would", "causes"}


def overrides(source):
    """The lines that build a decision, or copy or patch an object with one of a decision's fields."""
    tree, lines = ast.parse(source), []
    makers = {
        each.asname or each.name
        for node in ast.walk(tree)
        if isinstance(node, ast.ImportFrom)
        for each in node.names
        if each.name in CLASSES or (each.name == "decide" and "kernel" in node.module)
    }
    for call in (node for node in ast.walk(tree) if isinstance(node, ast.Call)):
        is_method = isinstance(call.func, ast.Attribute)
        name = call.func.attr if is_method else getattr(call.func, "id", "")
        named = {each.arg for each in call.keywords} | {getattr(each, "value", None) for each in call.args}
        makes = name in (CLASSES if is_method else makers)
        if makes or (name in ("replace", "setattr", "__setattr__") and named & FIELDS):
            lines.append(call.lineno)
    return lines


def test_only_the_kernel_decides():
    files = [file for folder in ("governed_memory", "adapters") for file in (ROOT / folder).rglob("*.py")]
    outside = [file for file in files if not file.is_relative_to(ROOT / "governed_memory/kernel")]
    found = [
        f"{file.relative_to(ROOT)}:{line}" for file in outside for line in overrides(file.read_text("utf-8"))
    ]
    assert len(outside) > 100 and found == []


@pytest.mark.parametrize(
    "source",
    [
        "from governed_memory import Decision\nDecision('allow', 'permitted')",
        "from governed_memory import Decision as D\nD('allow', 'permitted')",
        "import governed_memory\ngoverned_memory.Decision('allow', 'permitted')",
        "from governed_memory.kernel.decisions import decide\ndecide('deny', [])",
        "import dataclasses\ndataclasses.replace(held, verdict='allow')",
        "\nobject.__setattr__(held, 'verdict', 'allow')",
    ],
)
def test_each_way_to_decide_is_noticed(source):
    assert overrides(source) == [2]
