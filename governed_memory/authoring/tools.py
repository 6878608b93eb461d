"""What is known of a tool: its name, description and schemas, from a tool list in JSON."""

import json
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from governed_memory.errors import InvalidInput

Schema = Mapping[str, Any]

_INPUT_KEYS = ("inputSchema", "input_schema", "parameters")
# Enough for a list of optional objects, and an end to a schema that refers to itself.
_MOST_INDIRECTIONS = 8


@dataclass(frozen=True)
class ToolSpec:
    name: str
    description: str = ""
    input_schema: Schema = field(default_factory=dict)
    output_schema: Schema = field(default_factory=dict)
    annotations: Schema = field(default_factory=dict)

    @property
    def hints(self) -> dict[str, Schema]:
        """The form in which a guard tells the action gate of a tool."""
        return {"schema": self.input_schema, "annotations": self.annotations}

    @property
    def arguments(self) -> dict[str, Schema]:
        return properties(self.input_schema, self.input_schema)

    @property
    def required(self) -> list[object]:
        required = self.input_schema.get("required")
        return required if isinstance(required, list) else []


def read_tools(path: Path) -> list[ToolSpec]:
    """Read an MCP `tools/list` result, with or without its JSON-RPC envelope, or OpenAI function tools."""
    try:
        # As bytes, since Windows PowerShell's > writes UTF-16, which json detects.
        document = json.loads(path.read_bytes())
    except OSError as error:
        raise InvalidInput(f"{path} cannot be read: {error.strerror}. Check the path.") from error
    except (ValueError, RecursionError) as error:
        raise InvalidInput(f"{path} is not valid JSON: {error}.") from None
    for key in ("result", "tools"):
        if isinstance(document, dict) and document.get("nextCursor"):
            raise InvalidInput(f"{path} is one page of a longer list. Put every page's tools in one list.")
        if isinstance(document, dict) and key in document:
            document = document[key]
    if not isinstance(document, list) or not document:
        raise InvalidInput(f"{path} must hold an MCP tools/list result, or a list of OpenAI function tools.")
    return distinct(map(tool_from_json, document))


def tool_from_json(item: object) -> ToolSpec:
    tool = as_mapping(as_mapping(item).get("function", item))
    # A tool that the provider runs, such as web_search, has only a type.
    name = tool.get("name", None if tool.get("type") == "function" else tool.get("type"))
    if not isinstance(name, str) or not name.strip():
        raise InvalidInput('Each tool must be a JSON object with a "name".')
    return ToolSpec(
        name,
        str(tool.get("description") or ""),
        as_mapping(next((tool[key] for key in _INPUT_KEYS if key in tool), None)),
        as_mapping(tool.get("outputSchema")),
        as_mapping(tool.get("annotations")),
    )


def distinct(tools: Iterable[ToolSpec]) -> list[ToolSpec]:
    """Drop repeats. Two different tools of one name are refused, since one rule would cover both."""
    found: dict[str, ToolSpec] = {}
    for tool in tools:
        if found.setdefault(tool.name.strip().casefold(), tool) != tool:
            raise InvalidInput(f"Two tools are called {tool.name!r}, so no policy can tell them apart.")
    return list(found.values())


def as_mapping(value: object) -> Schema:
    return value if isinstance(value, Mapping) else {}


def properties(schema: Schema, root: Schema) -> dict[str, Schema]:
    """The properties of the object that a schema describes, also as an option or as the items of a list."""
    return {
        name: as_mapping(each)
        for variant in variants(schema, root)
        for name, each in as_mapping(variant.get("properties")).items()
    }


def variants(schema: Schema, root: Schema, depth: int = 0) -> Iterator[Schema]:
    """The schemas of the single values that a schema allows, through references, unions and lists."""
    inner = [as_mapping(each) for key in ("anyOf", "oneOf", "allOf") for each in _as_list(schema.get(key))]
    if isinstance(reference := schema.get("$ref"), str):
        target = root
        for key in reference.split("/")[1:]:
            target = as_mapping(target.get(key))
        inner.append(target)
    if "items" in schema:
        inner.append(as_mapping(schema["items"]))
    if "properties" in schema or not (inner or schema.get("type") == "null"):
        yield schema
    for each in inner if depth < _MOST_INDIRECTIONS else ():
        if each is not schema:
            yield from variants(each, root, depth + 1)


def _as_list(value: object) -> list[object]:
    return value if isinstance(value, list) else []
