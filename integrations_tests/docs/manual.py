"""The pages of the manual, the blocks of code in them, and the commands that they may name."""

import re
from pathlib import Path
from typing import NamedTuple

import click

from governed_memory.cli import main

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
FENCE = re.compile(r"^```(\w*)\n(.*?)^```$", re.DOTALL | re.MULTILINE)


class Block(NamedTuple):
    language: str
    line: int
    text: str


def fenced(page):
    text = page.read_text(encoding="utf-8")
    return [Block(each[1], text.count("\n", 0, each.start(2)) + 1, each[2]) for each in FENCE.finditer(text)]


def blocks(page, language):
    return [block.text for block in fenced(page) if block.language == language]


def commands(command=main):
    yield command
    if isinstance(command, click.Group):
        context = click.Context(command)
        for name in command.list_commands(context):
            yield from commands(command.get_command(context, name))
