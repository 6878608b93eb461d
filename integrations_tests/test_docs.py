import re
import tomllib
from pathlib import Path

import pytest

from governed_memory import Rule, load_policy

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", page.read_text(encoding="utf-8"), re.DOTALL)


@pytest.mark.parametrize("name", ["api.md", "langchain.md"])
def test_a_pages_samples_run(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {}
    exec("\n".join(blocks(ROOT / "docs" / name, "python")), names)
    names["memory"].close()
    assert (tmp_path / "memory").is_dir()


def test_every_policy_in_the_docs_is_valid():
    policies = [load_policy(tomllib.loads(block)) for page in PAGES for block in blocks(page, "toml")]
    assert len(policies) >= 2


def test_every_rule_is_documented():
    page = (ROOT / "docs/concepts.md").read_text(encoding="utf-8")
    assert [rule for rule in Rule if f"`{rule}`" not in page] == []


def test_every_link_leads_somewhere():
    for page in PAGES:
        for target in re.findall(r"\]\((?!http)([^)#]+)", page.read_text(encoding="utf-8")):
            assert (page.parent / target).exists(), f"{page.name}: {target}"
