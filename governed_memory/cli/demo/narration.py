"""The spans that an application would add around the memory's own: its requests and its tool calls."""

import json
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager
from typing import Any

from langchain.agents.middleware import AgentMiddleware, ToolCallRequest
from opentelemetry.trace import Span, StatusCode, TracerProvider

from governed_memory.telemetry import content
from governed_memory.telemetry.attributes import KIND


class Narrator(AgentMiddleware):
    def __init__(self, provider: TracerProvider) -> None:
        self.provider = provider
        self._tracer = provider.get_tracer("governed_memory.demo")

    def scene(self, name: str, kind: str = "CHAIN") -> AbstractContextManager[Span]:
        return self._tracer.start_as_current_span(
            name, attributes={KIND: kind}, record_exception=False, set_status_on_exception=False
        )

    def wrap_tool_call(self, request: ToolCallRequest, handler: Callable[[ToolCallRequest], Any]) -> Any:
        name, arguments = request.tool_call["name"], request.tool_call["args"]
        with self.scene(name, "TOOL") as span:
            result = handler(request)
            if result.status == "error":
                span.set_status(StatusCode.ERROR)
            if content.is_wanted():
                span.update_name(spelled(name, arguments))
                span.set_attributes({"input.value": json.dumps(arguments), "output.value": result.text})
            return result


def spelled(tool: str, arguments: Mapping[str, Any]) -> str:
    return f"{tool}({', '.join(map(json.dumps, arguments.values()))})"
