"""The pages of the manual, and the blocks of code in them."""

import re
from pathlib import Path
from typing import NamedTuple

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
