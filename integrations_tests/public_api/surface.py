"""All that a program can rely on, read off the product: a list of parts for each name.

A part is `name`, `0:name` if it can be given by position, and `name=default` if it can be left out.
"""

import dataclasses
import enum
import inspect
import re
import typing
from importlib import import_module

import anyio
import click
import mcp
from pydantic import BaseModel

from fastapi_governed_memory import create_app
from governed_memory import GovernedMemory, Policy, Principal
from governed_memory.cli import main
from integrations_tests.support import hashed_words
from mcp_governed_memory import create_server

MODULES = [
    "governed_memory",
    *(
        f"governed_memory.{name}"
        for name in ("adapting", "detection", "facts", "importing", "testing", "types")
    ),
    *(
        f"{name}_governed_memory"
        for name in ("langchain", "langgraph", "llama_index", "mem0", "fastapi", "mcp", "openai_agents")
    ),
]
# Users never construct these.
GIVEN = {
    *("Admin", "ApiKey", "Change", "Conversation", "Decision", "ErasurePlan", "ErasureStep", "Event"),
    *("Explanation", "Guard", "Hit", "ImportResult", "LedgerCopy", "Lineage", "RatedLabel", "Reading"),
    *("Receipt", "Record", "Reindexing", "RemoteAdmin", "RemoteConversation", "Report", "ReportFinding"),
    *("Results", "Review", "Rotation", "State", "StateTransaction", "Stats", "Sweep", "Verification"),
    "WriteBack",
    "Scanner",
}
POLICY_METHODS = {"action_rule", "hash", "monitor", "slot", "tool_source", "trust_in_origin"}
PROTOCOLS = {"__enter__", "__aenter__", "__bool__", "__call__"}


def surface():
    with GovernedMemory(":memory:", embedder=hashed_words) as memory:
        return {
            **dict(python_names()),
            **dict(objects("policy", Policy.model_json_schema(), is_input=True)),
            **dict(commands("governed-memory", main)),
            **dict(routes(create_app(memory))),
            **dict(anyio.run(mcp_tools, memory)),
        }


def python_names():
    for module in map(import_module, MODULES):
        for name in module.__all__:
            path, value = f"{module.__name__}.{name}", getattr(module, name)
            if inspect.isclass(value):
                members = class_members(path, value)
                yield from (each for each in members if each[1] or not each[0].endswith((" is", " has")))
            else:
                yield path + awaited(value), parameters(value) if inspect.isfunction(value) else []


def class_members(path, cls):
    if issubclass(cls, enum.Enum):
        yield f"{path} has", [f"{member.name}={member.value!r}" for member in cls]
        return
    if typing.is_typeddict(cls):
        yield path, optional(cls.__annotations__)
        return
    ours = [base for base in cls.__mro__ if "governed_memory" in base.__module__]
    if not ours:
        yield path, []
        return
    yield path, [] if cls.__name__ in GIVEN else constructor(cls, ours)
    yield f"{path} is", [base.__name__ for base in cls.__mro__[1:-1] if is_known_base(base)]
    members = {name: value for base in reversed(ours) for name, value in vars(base).items()}
    names = {*members, *(name for base in ours for name in inspect.get_annotations(base))}
    names |= {name for base in ours for name in re.findall(r"self\.(\w+)(?::.+)? = ", source_of_init(base))}
    names = {name for name in names if not name.startswith(("_", "model_")) or name in PROTOCOLS}
    if cls is Policy:
        names &= {*POLICY_METHODS, *Policy.model_fields}
    methods = {name for name in names if inspect.isroutine(inspect.getattr_static(cls, name, None))}
    methods = {name for name in methods if callable(getattr(cls, name))}
    yield f"{path} has", sorted(names - methods)
    for name in sorted(methods):
        method = getattr(cls, name)
        is_bound = inspect.ismethod(method) or isinstance(members[name], staticmethod)
        yield f"{path}.{name}{awaited(method)}", parameters(method, skip=not is_bound)


def awaited(function):
    return " (async)" if inspect.iscoroutinefunction(function) else ""


def source_of_init(cls):
    init = vars(cls).get("__init__")
    is_written = init and init.__code__.co_filename == inspect.getfile(cls)
    return inspect.getsource(init) if is_written else ""


def is_known_base(base):
    """Not a framework's inner classes, which are its own to change."""
    if "governed_memory" in base.__module__:
        return base.__name__ in import_module("governed_memory").__all__
    return base.__module__ == "builtins" or base.__name__ in (
        *("AgentMiddleware", "BaseCallbackHandler", "BaseCheckpointSaver", "BaseMemory"),
        *("BaseRetriever", "BaseStore", "VectorStore"),
    )


def constructor(cls, ours):
    if init := next((vars(base)["__init__"] for base in ours if "__init__" in vars(base)), None):
        if dataclasses.is_dataclass(cls):
            return [part for part in parameters(init, skip=True) if ":_" not in part]
        return parameters(init, skip=True)
    if issubclass(cls, BaseModel):
        declared = {name for base in ours for name in inspect.get_annotations(base)}
        fields = {name: field for name, field in cls.model_fields.items() if name in declared}
        return [
            name + ("" if field.is_required() else default(field.default)) for name, field in fields.items()
        ]
    return parameters(cls) if issubclass(cls, tuple) else []


def parameters(function, skip=False):
    parts = []
    for place, each in enumerate(list(inspect.signature(function).parameters.values())[skip:]):
        if typing.get_origin(each.annotation) is typing.Unpack:
            parts += optional(typing.get_args(each.annotation)[0].__annotations__)
        elif each.kind in (each.VAR_POSITIONAL, each.VAR_KEYWORD):
            parts.append("*=..." if each.kind is each.VAR_POSITIONAL else "**=...")
        else:
            position = "" if each.kind is each.KEYWORD_ONLY else f"{place}:"
            parts.append(position + each.name + ("" if each.default is each.empty else default(each.default)))
    return parts


def optional(names):
    return [f"{name}=..." for name in names]


def default(value):
    is_plain = type(value) in (type(None), bool, int, float, str) and " " not in str(value)
    return f"={value!r}" if is_plain else "=..."


def commands(path, command):
    parts, arguments = [], 0
    for each in command.params:
        # Releases of click differ in how they spell having no default.
        left_out = "" if each.required else default(each.default or ...)
        if isinstance(each, click.Argument):
            parts.append(f"{arguments}:argument{arguments}{left_out}")
            arguments += 1
            continue
        first, *others = sorted([*each.opts, *each.secondary_opts], key=len, reverse=True)
        choices = [f"{first}/{choice}" for choice in getattr(each.type, "choices", ())]
        parts += [first + left_out, *optional([*others, *choices, *filter(None, [each.envvar])])]
    yield path, parts
    for name, each in sorted(getattr(command, "commands", {}).items()):
        yield from commands(f"{path} {name}", each)


def routes(app):
    document = app.openapi()
    for path, methods in document["paths"].items():
        for method, route in methods.items():
            name = f"{method.upper()} {path}"
            given = route.get("parameters", ())
            yield name, [each["name"] + ("" if each.get("required") else "=...") for each in given]
            answers = [answer for status, answer in route["responses"].items() if status.startswith("2")]
            for verb, body in [
                ("takes", route.get("requestBody", {})),
                *(("gives", each) for each in answers),
            ]:
                if schema := body.get("content", {}).get("application/json", {}).get("schema"):
                    whole = {**schema, "components": document["components"]}
                    yield from objects(f"{name} {verb}", whole, is_input=verb == "takes")


async def mcp_tools(memory):
    async with mcp.Client(create_server(memory, Principal("jane"))) as client:
        tools = (await client.list_tools()).tools
    return [
        entry
        for tool in tools
        for verb, schema in (("takes", tool.input_schema), ("gives", tool.output_schema))
        for entry in objects(f"MCP {tool.name} {verb}", schema, is_input=verb == "takes")
    ]


def objects(name, root, *, is_input):
    """A JSON schema's fields by their paths, since the names of its definitions never reach a client."""

    def fields(schema, prefix, within):
        if reference := schema.get("$ref"):
            target = root
            for step in reference.split("/")[1:]:
                target = target[step]
            yield from () if reference in within else fields(target, prefix, {*within, reference})
        for key, inner in schema.get("properties", {}).items():
            is_required = not is_input or (key in schema.get("required", ()) and not prefix)
            yield prefix + key + ("" if is_required else default(inner.get("default", ...)))
            yield from fields(inner, f"{prefix}{key}.", within)
        for inner in (*schema.get("anyOf", ()), schema.get("items"), schema.get("additionalProperties")):
            yield from fields(inner, prefix, within) if isinstance(inner, dict) else ()

    yield name, list(dict.fromkeys(fields(root, "", set())))
