"""Reading a policy from a file or a dict, with errors that name the key and the cure."""

import difflib
import os
import tomllib
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails

from governed_memory.errors import InvalidInput, PolicyError
from governed_memory.kernel.policy import Policy
from governed_memory.kernel.policy_sections import (
    TOOL_TAGS,
    ActionRule,
    ArgumentRule,
    Conflicts,
    Critical,
    Limit,
    PurposeRule,
    Retention,
    Reviews,
    Scanners,
    Slot,
    Sources,
    Spaces,
    ToolRule,
)
from governed_memory.limits import MAX_CONTENT_NESTING, check_size

PolicySource = Policy | Mapping[str, Any] | str | os.PathLike[str]

# Taken as the names of sources, which no policy lists, these would make a tool untrusted.
_SOURCE_AT_LEVEL = {"trusted": "system", "unverified": "import"}
_SECTIONS: dict[object, Any] = {
    "sources": Sources,
    "spaces": Spaces,
    "tools": ToolRule,
    "purposes": PurposeRule,
    "actions": ActionRule,
    "slots": Slot,
    "critical": Critical,
    "conflicts": Conflicts,
    "reviews": Reviews,
    "retention": Retention,
    "scanners": Scanners,
}


def load_policy(source: PolicySource) -> Policy:
    """Read and check a policy from a TOML file's path, a dict or a `Policy`.

    Raises `PolicyError` if the file is unreadable, or has a key or value that a policy does not have.
    """
    if isinstance(source, Policy):
        return source
    if isinstance(source, Mapping):
        where, content = "The policy", dict(source)
    elif isinstance(source, str | os.PathLike):
        where, content = f"The policy {source}", _read_toml(Path(source))
    else:
        raise PolicyError(
            f"policy must be a TOML file's path, a dict or a Policy, not {type(source).__name__}."
        )
    try:
        check_size(content, where)
        policy = Policy.model_validate(content)
    except InvalidInput as error:
        raise PolicyError(str(error)) from None
    except ValidationError as error:
        raise PolicyError(f"{where} is not valid: " + " ".join(map(_describe, error.errors()))) from None
    for key, named in _sources_named(policy):
        if named in _SOURCE_AT_LEVEL and policy.trust_in_origin(named) != named:
            raise PolicyError(
                f"{where} is not valid: {key} takes a source, and {named!r} is a level of trust. "
                f"For a source of that level, write {_SOURCE_AT_LEVEL[named]!r}."
            )
    return policy


def _sources_named(policy: Policy) -> Iterator[tuple[str, str]]:
    """Each key that takes a source and could be mistaken for one that takes a level, with its source."""
    for tool, rule in policy.tool_rules.items():
        yield from ((f"tools.{tool}", source) for source in (rule.source, *rule.fields.values()))
    for action, section in policy.actions.items():
        for name, argument in (section.arguments or {}).items():
            sources = (*(argument.from_ or ()), *(argument.links_from or ()), *(argument.not_from or ()))
            yield from ((f"actions.{action}.arguments.{name}", source) for source in sources)


def parse_policy(toml: str) -> Policy:
    """Check a policy that is given as TOML text."""
    return load_policy(_parsed(toml, "The policy"))


def with_its_text(source: PolicySource | None, toml: str | None) -> tuple[Policy | None, str | None]:
    """The policy and, if it is known, the TOML that says it."""
    policy = None if source is None else load_policy(source)
    if toml is None and isinstance(source, str | os.PathLike):
        toml = _read(Path(source))
    if toml is not None and (policy is None or parse_policy(toml).hash != policy.hash):
        raise PolicyError("The TOML does not say the same as the policy that it came with.")
    return policy, toml


def _read_toml(path: Path) -> dict[str, Any]:
    return _parsed(_read(path), f"The policy {path}")


def _read(path: Path) -> str:
    try:
        return path.read_text(encoding="utf-8-sig")
    except OSError as error:
        raise PolicyError(f"The policy {path} cannot be read: {error.strerror}. Check the path.") from error
    except UnicodeDecodeError:
        raise PolicyError(f"The policy {path} is not UTF-8 text. Save it as UTF-8.") from None


def _parsed(toml: str, where: str) -> dict[str, Any]:
    try:
        return tomllib.loads(toml.removeprefix("\ufeff"))
    except ValueError as error:
        raise PolicyError(f"{where} is not valid TOML: {error}.") from None
    except RecursionError:
        raise PolicyError(f"{where} is nested past the limit of {MAX_CONTENT_NESTING} levels.") from None


def _describe(error: ErrorDetails) -> str:
    location = [part for part in error["loc"] if part not in TOOL_TAGS]
    path = ".".join(map(str, location))
    if error["type"] != "extra_forbidden":
        problem = error["msg"].removeprefix("Value error, ").replace("valid tuple", "list").rstrip(".")
        problem += "" if problem.endswith("?") else "."
        return f"{path}: {problem}" if path else problem
    section: type[BaseModel]
    if len(location) > 3:
        section = ArgumentRule if location[2] == "arguments" else Limit
    else:
        section = Policy if len(location) == 1 else _SECTIONS[location[0]]
    known = [field.alias or name for name, field in section.model_fields.items()]
    close = difflib.get_close_matches(str(location[-1]), known, n=1)
    cure = f"did you mean {close[0]!r}?" if close else f"the keys there are {', '.join(known)}."
    return f"unknown key {path!r}; {cure}"
