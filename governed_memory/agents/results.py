"""Reading results: whatever a tool returns, and those of tools that the model's provider ran.

No guard sees such a call, and the reply has already drawn on its result. The shapes here are those of
OpenAI's, Anthropic's, Google's and Perplexity's APIs, and LangChain's standard content blocks.
"""

from collections.abc import Iterator, Mapping
from dataclasses import fields, is_dataclass
from math import isfinite
from typing import Any

from pydantic import BaseModel

from governed_memory.detection.protocol import strings_in
from governed_memory.limits import MAX_NESTING, check_size

_UNNAMED = "provider_tool"
_CALLS = ("server_tool_call", "server_tool_call_chunk", "server_tool_use", "mcp_tool_use", "mcp_call")
_SUFFIXES = ("_tool_result", "_call_output", "_call")
_RUN_BY_THE_CLIENT = (
    "apply_patch_call",
    "computer_call",
    "custom_tool_call",
    "function_call",
    "invalid_tool_call",
    "local_shell_call",
    "shell_call",
    "tool_call",
)
_SIGNS_OF_A_SEARCH = ("citations", "grounding_metadata")
# The keys under which a response, or a chunk of a stream, holds its blocks.
_CONTAINERS = ("response", "output", "content", "content_block", "candidates", "value")


def as_data(result: object) -> object:
    """Keep the structure of dicts, lists, dataclasses and Pydantic models. Anything else becomes its text.

    A framework shows a model `str(result)`, so no text that this would print is left out.
    """
    check_size(result, "A tool's result")
    return _converted(result, ())


def _converted(value: object, parents: tuple[int, ...]) -> object:
    if value is None or isinstance(value, str | int) or (isinstance(value, float) and isfinite(value)):
        return value
    inner = (*parents, id(value))
    if id(value) not in parents and len(inner) < MAX_NESTING:
        if (named := _fields(value)) is not None:
            return {str(name): _converted(item, inner) for name, item in named.items()}
        if isinstance(value, list | tuple | set | frozenset):
            return [_converted(item, inner) for item in value]
    # Printing a container prints the repr of each item.
    return repr(value) if parents else str(value)


def _fields(value: object) -> Mapping[str, object] | None:
    """None also for an object that has a `__str__` of its own, which may print more than its fields."""
    if isinstance(value, Mapping):
        return value
    if isinstance(value, BaseModel) and type(value).__str__ is BaseModel.__str__:
        return dict(value) | {name: getattr(value, name) for name in type(value).model_computed_fields}
    if is_dataclass(value) and not isinstance(value, type) and type(value).__str__ is object.__str__:
        return {field.name: getattr(value, field.name) for field in fields(value)}
    return None


def provider_results(reply: object) -> dict[str, str]:
    """The text of each tool's result, by the tool's name. `reply` is a response, a block, or a list."""
    blocks = list(_blocks(reply))
    calls = {block.get("id"): _name(block) for block in blocks if block.get("type") in _CALLS}
    texts: dict[str, list[str]] = {}
    for block in blocks:
        if tool := _tool_behind(block, calls):
            texts.setdefault(tool, []).extend(strings_in(block, _readable))
        elif not block.get("type") and (
            found := [block[key] for key in _SIGNS_OF_A_SEARCH if block.get(key)]
        ):
            texts.setdefault("web_search", []).extend(strings_in(found, _readable))
    return {tool: "\n".join(found) for tool, found in texts.items()}


def _blocks(value: object) -> Iterator[Mapping[str, Any]]:
    value = dict(value) if isinstance(value, BaseModel) else value
    if isinstance(value, list | tuple):
        for item in value:
            yield from _blocks(item)
    elif isinstance(value, Mapping):
        yield value
        if not str(value.get("type")).endswith(_SUFFIXES):
            for key in _CONTAINERS:
                yield from _blocks(value.get(key))


def _tool_behind(block: Mapping[str, Any], calls: Mapping[object, str]) -> str | None:
    kind = str(block.get("type"))
    if kind in _CALLS:
        return _name(block)
    suffix = next((suffix for suffix in _SUFFIXES if kind.endswith(suffix)), None)
    if suffix is None or kind in _RUN_BY_THE_CLIENT:
        return None
    by_kind = _UNNAMED if kind == "server_tool_result" else kind.removesuffix(suffix)
    return calls.get(block.get("tool_call_id") or block.get("tool_use_id"), by_kind)


def _name(call: Mapping[str, Any]) -> str:
    """LangChain calls every tool of a remote MCP server "remote_mcp", and keeps its name in "extras"."""
    return str((call.get("extras") or {}).get("tool_name") or call.get("name") or _UNNAMED)


def _readable(value: object) -> object:
    """Leave out ids and encrypted content, which no model reads as text."""
    value = dict(value) if isinstance(value, BaseModel) else value
    if not isinstance(value, Mapping):
        return value
    return [item for key, item in value.items() if not (key.endswith("id") or key.startswith("encrypted"))]
