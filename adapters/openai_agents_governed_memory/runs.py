"""The run that is under way. The SDK tells a tool nothing of its session, so a context variable does."""

import json
from contextvars import ContextVar
from dataclasses import dataclass, field
from hashlib import sha256
from typing import Any

from agents import FunctionTool, Tool

from governed_memory import GovernedMemory, IdentityError
from governed_memory.adapting import CallSite, ParallelCalls, ToolCall, ToolGuard, provider_results

ADAPTER = "openai_agents"
# Where a conversation's state keeps the review that each paused call waits for.
REVIEWS = ("openai_agents", "reviews")


@dataclass
class SessionRun:
    """One call of `GovernedSession.run`.

    Attributes:
        input: The items that the run was given, until they are observed.
        parallel: For each call that the model chose and that has not started, the calls chosen with it.
    """

    memory: GovernedMemory
    site: CallSite
    input: list[Any]
    parallel: dict[str | None, ParallelCalls] = field(default_factory=dict)

    def guard(self) -> ToolGuard:
        return ToolGuard(self.memory.current_conversation(adapter=ADAPTER))


running: ContextVar[SessionRun | None] = ContextVar("governed_memory_openai_agents_run", default=None)


def current_site() -> CallSite | None:
    run = running.get()
    return run.site if run else None


def current_run(memory: GovernedMemory | None = None) -> SessionRun:
    run = running.get()
    if run is None or memory not in (None, run.memory):
        raise IdentityError(
            "The guard cannot tell which conversation this is. Run the agent with `session.run(agent, ...)`, "
            "where `session` is a GovernedSession of the same GovernedMemory as its guarded tools."
        )
    return run


def tool_call(name: str, arguments: str | None, call_id: str | None, tool: Tool | None = None) -> ToolCall:
    """Arguments that are not a JSON object count as one value, called "input"."""
    try:
        parsed = json.loads(arguments or "{}")
    except ValueError:
        parsed = None
    hints = None
    if isinstance(tool, FunctionTool):
        annotations = tool.mcp_annotations and tool.mcp_annotations.model_dump(
            by_alias=True, exclude_none=True
        )
        hints = {"schema": tool.params_json_schema, "annotations": annotations}
    return ToolCall(name, parsed if isinstance(parsed, dict) else {"input": arguments}, call_id, hints)


def review_key(call: ToolCall) -> str:
    """Names the very call, so that an answer to one call decides no other's review."""
    return sha256(json.dumps([call.id, call.name, call.arguments], sort_keys=True).encode()).hexdigest()


def observe_input(guard: ToolGuard, items: list[Any]) -> None:
    """The last item is the user's turn, if it is in their role. All before it is history."""
    observe_history(guard, items)
    if items and items[-1].get("role") == "user":
        content = items[-1]["content"]
        parts = [content] if isinstance(content, str) else [part.get("text", "") for part in content]
        guard.on_input("\n".join(parts))


def observe_history(guard: ToolGuard, items: list[Any]) -> None:
    """Observe the tool results and the replies among items that no guard saw being made."""
    names = {item.get("call_id"): item["name"] for item in items if item.get("name")}
    results, others = [], []
    for item in items:
        if str(item.get("type")).endswith("_call_output"):
            results.append((names.get(item.get("call_id"), "unknown"), item.get("output")))
        else:
            others.append(item)
    guard.on_turn(has_replies=any(item.get("role") == "assistant" for item in items))
    guard.on_history([*results, *provider_results(others).items()])
