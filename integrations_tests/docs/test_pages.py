"""What the manual says about policies, rules, commands and its own pages is true."""

import re
import tomllib
from importlib import import_module

import click
import pytest

from governed_memory import Rule, load_policy
from governed_memory.cli import main
from integrations_tests.docs.manual import FENCE, PAGES, ROOT, blocks, commands, fenced
from integrations_tests.public_api.surface import MODULES

LINK = re.compile(r"\]\((?!https?:)([^)\s]+)\)")
PATH = re.compile(r"(?<![\w/])docs/[\w-]+\.md(?:#[\w-]+)?")
CODE = ("governed_memory", "adapters", "benchmarks", "examples", "training", "integrations_tests")


def prose(page):
    return FENCE.sub("", page.read_text(encoding="utf-8"))


def anchors(page):
    """As GitHub makes them."""
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return [re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings]


def broken(targets, folder, here=None):
    def leads_somewhere(target):
        path, _, anchor = target.partition("#")
        file = folder / path if path else here
        return file.exists() and (not anchor or anchors(file).count(anchor) == 1)

    return [target for target in targets if not leads_somewhere(target)]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_link_leads_to_a_file_and_one_heading(page):
    assert broken(LINK.findall(prose(page)), page.parent, page) == []


def test_so_does_every_link_in_a_notebook():
    links = [
        link for each in ROOT.glob("notebooks/*.ipynb") for link in LINK.findall(each.read_text("utf-8"))
    ]
    assert links and broken(links, ROOT / "notebooks") == []


def test_so_does_every_page_that_the_code_names():
    files = [file for folder in CODE for file in (ROOT / folder).rglob("*.py") if ".venv" not in file.parts]
    paths = {path for file in files for path in PATH.findall(file.read_text(encoding="utf-8"))}
    assert paths and broken(paths, ROOT) == []


def test_the_readme_lists_every_page():
    listed = LINK.findall(prose(ROOT / "README.md").partition("\n## Docs\n")[2])
    assert [page.name for page in PAGES[1:] if f"docs/{page.name}" not in listed] == []


def test_no_code_hides_from_the_tests_under_another_language():
    languages = {block.language for page in PAGES for block in fenced(page)}
    assert languages <= {"python", "sh", "console", "toml", "json", "text"}
    assert all("```" not in prose(page) for page in PAGES)


def test_every_policy_is_valid():
    documents = [tomllib.loads(block) for page in PAGES for block in blocks(page, "toml")]
    # A file of test cases is run with its page.
    policies = [load_policy(document) for document in documents if "cases" not in document]
    assert len(policies) >= 2


def test_every_rule_is_documented():
    page = prose(ROOT / "docs/concepts.md")
    assert [rule for rule in Rule if f"`{rule}`" not in page] == []


def test_every_flag_that_the_prose_names_exists():
    flags = {flag for command in commands() for each in command.params for flag in each.opts}
    # Click's, gunicorn's, a prefix, and the speed benchmark's.
    flags |= {"--help", "--preload", "--oidc-", "--chart", "--folder", "--only", "--scale"}
    named = {flag for page in PAGES for flag in re.findall(r"(?<=[` ])--[a-z][a-z-]*", prose(page))}
    assert named and named - flags == set()


def test_every_public_name_is_documented():
    manual = set(re.findall(r"\w+", "\n".join(page.read_text(encoding="utf-8") for page in PAGES)))
    exported = [f"{module}.{name}" for module in MODULES for name in import_module(module).__all__]
    assert exported and [name for name in exported if name.rpartition(".")[2] not in manual] == []


def test_every_command_is_documented():
    spans = re.findall(r"`([^`]+)`", prose(ROOT / "docs/cli.md"))
    assert set(main.list_commands(click.Context(main))) - {span.split()[0] for span in spans} == set()


def test_the_architecture_names_real_files_and_functions():
    page = prose(ROOT / "docs/architecture.md").partition("## What holds everywhere")[0]
    places = re.findall(r"`([\w/]+\.py)`, `(\w+)`", page)
    places += [place[::-1] for place in re.findall(r"`(\w+)` in `([\w/]+\.py)`", page)]
    sources = {file: (ROOT / "governed_memory" / file).read_text(encoding="utf-8") for file, _ in places}
    assert len(places) > 15 and [each for each in places if f"def {each[1]}(" not in sources[each[0]]] == []
