import ast
import sys
import tomllib
from importlib.metadata import packages_distributions
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

ROOT = Path(__file__).parents[2]
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]
EXTRAS = PROJECT["optional-dependencies"]


def declared(requirements):
    for requirement in map(Requirement, requirements):
        if requirement.name == PROJECT["name"]:
            yield from declared(each for extra in requirement.extras for each in EXTRAS[extra])
        else:
            yield canonicalize_name(requirement.name)


def imported(folder):
    for file in folder.rglob("*.py"):
        for node in ast.walk(ast.parse(file.read_bytes())):
            if isinstance(node, ast.Import):
                yield from (alias.name.partition(".")[0] for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                yield node.module.partition(".")[0]


def test_no_package_imports_a_library_that_only_happens_to_be_installed():
    # pydantic pins its own core exactly.
    providers = packages_distributions() | {"pydantic_core": ["pydantic"]}
    extras = {ROOT / "governed_memory": list(EXTRAS)} | {
        folder: [folder.name.removesuffix("_governed_memory").replace("_", "-")]
        for folder in ROOT.glob("adapters/*_governed_memory")
    }
    undeclared = []
    for folder, names in extras.items():
        allowed = set(declared([*PROJECT["dependencies"], f"governed-memory[{','.join(names)}]"]))
        undeclared += [
            (folder.name, module)
            for module in set(imported(folder)) - sys.stdlib_module_names
            if not module.endswith("governed_memory")
            and allowed.isdisjoint(map(canonicalize_name, providers.get(module, [module])))
        ]
    assert undeclared == []
