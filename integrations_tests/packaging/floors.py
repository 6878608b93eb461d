"""Writes the declared lower bounds to a file, as exact constraints.

A resolver's "lowest" mode would quietly go higher wherever a floor cannot be installed.
"""

import sys
import tomllib
from pathlib import Path

from packaging.requirements import Requirement

project = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text("utf-8"))["project"]
pins = [
    f"{requirement.name}=={bound.version}\n"
    for group in (project["dependencies"], *project["optional-dependencies"].values())
    for requirement in map(Requirement, group)
    for bound in requirement.specifier
    if bound.operator == ">="
]
Path(sys.argv[1]).write_text("".join(pins), "utf-8")
