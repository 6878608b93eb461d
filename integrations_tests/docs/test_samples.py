"""Each page's Python samples and commands run in order, in an empty folder. See conftest.py too."""

import ast
import inspect
import os
import re
import shlex
from contextlib import suppress
from pathlib import Path

import pytest
from click.testing import CliRunner

from governed_memory import GovernedMemory
from governed_memory.cli import main
from integrations_tests.docs.manual import PAGES, Block, commands, fenced

# A page runs once without the steps that these find, and once more with them, under that marker.
MARKERS = {
    "torch": re.compile(r"cross-encoder/|--embedder "),
    "slow": re.compile(r"postgresql://USER|--from |scanner train|--weights|^demo$"),
}
# These serve until they are stopped, or need a model's endpoint. Their own tests run them.
ONLY_PARSED = re.compile(r"^(serve|mcp|demo --serve|facts eval)\b")
# A placeholder for an id that an earlier command printed.
PRINTED = {"PLAN": r"era_\w+", "KEY_ID": r"key_\w+"}
COMMAND = re.compile(r"(?:^|[ /])governed-memory ([^#\n]+)", re.MULTILINE)


def steps(page):
    for block in fenced(page):
        if block.language == "python":
            yield block
        elif block.language in ("sh", "console"):
            lines = re.findall(r"^\$ .*", block.text, re.M) if block.language == "console" else [block.text]
            for command in COMMAND.findall("\n".join(lines).replace("\\\n", " ")):
                yield Block("sh", block.line, command.strip())


def marker(step):
    return next((name for name, pattern in MARKERS.items() if pattern.search(step.text)), None)


def runs():
    for page in PAGES:
        for name in sorted({marker(step) or "" for step in steps(page)}):
            marks = [getattr(pytest.mark, name)] if name else []
            yield pytest.param(page, name, marks=marks, id=f"{page.name} {name}".strip())


def invoke(arguments):
    result = CliRunner().invoke(main, arguments, catch_exceptions=False)
    assert result.exit_code == 0, f"governed-memory {shlex.join(arguments)}\n{result.output}"
    return result.stdout


async def run_python(step, page, names):
    # Padded, so that a traceback shows the page's own line.
    source = "\n" * (step.line - 1) + step.text
    result = eval(compile(source, page, "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT), names)
    if inspect.iscoroutine(result):
        await result


def run_command(step, names, printed):
    def filled(word):
        if word in PRINTED:
            return re.findall(PRINTED[word], "".join(printed))[-1]
        return names[word] if word.startswith("postgresql://") else word

    command, _, file = step.text.partition(" > ")
    printed.append(invoke([filled(word) for word in shlex.split(command)]))
    if file:
        Path(file).write_text(printed[-1], encoding="utf-8")


@pytest.fixture
def names(page, needs, request, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for variable in [name for name in os.environ if name.startswith("GOVERNED_MEMORY_")]:
        monkeypatch.delenv(variable)
    found = []
    for kind in ("given", needs):
        with suppress(pytest.FixtureLookupError):
            found.append(request.getfixturevalue(f"{kind}_{page.stem.lower()}"))
    names, *more = found or [{}]
    names.update(*more, __name__="__main__" if page.name == "README.md" else "manual")
    yield names
    for value in names.values():
        if isinstance(memory := getattr(value, "memory", value), GovernedMemory):
            memory.close()


@pytest.mark.parametrize(("page", "needs"), list(runs()))
async def test_the_page_runs(page, needs, names):
    printed = []
    for step in steps(page):
        if marker(step) not in (None, needs):
            continue
        if step.language == "python":
            await run_python(step, page, names)
        elif not ONLY_PARSED.match(step.text):
            run_command(step, names, printed)


def test_every_command_is_parsed(monkeypatch):
    for command in commands():
        monkeypatch.setattr(command, "callback", lambda **_: None)
    lines = [step.text for page in PAGES for step in steps(page) if step.language == "sh"]
    assert len(lines) > 40
    for line in lines:
        invoke(shlex.split(line.partition(" > ")[0]))
