"""`GuardHooks`: the guard's view of a run's input, its model's replies, and tools that are not wrapped."""

from typing import Any

from agents import Agent, FunctionTool, ModelResponse, RunContextWrapper, RunHooks, Tool
from agents.tool_context import ToolContext

from governed_memory import Denied
from governed_memory.adapting import ParallelCalls, in_thread, provider_results
from openai_agents_governed_memory.runs import current_run, observe_input, tool_call
from openai_agents_governed_memory.tools import is_guarded

Context = RunContextWrapper[Any]


class GuardHooks(RunHooks[Any]):
    """`GovernedSession.run` adds these. Give them to a nested agent: `agent.as_tool(hooks=GuardHooks())`.

    They call your own `hooks` too. A hook cannot answer the model, so a refusal of an unwrapped tool ends
    the run.
    """

    def __init__(self, hooks: RunHooks[Any] | None = None) -> None:
        self._own = hooks or RunHooks()

    async def on_agent_start(self, context: Any, agent: Agent[Any]) -> None:
        run = current_run()
        items, run.input = run.input, []
        if items:
            await in_thread(observe_input, run.guard(), items)
        await self._own.on_agent_start(context, agent)

    async def on_llm_end(self, context: Context, agent: Agent[Any], response: ModelResponse) -> None:
        run, together = current_run(), ParallelCalls()
        for tool, text in provider_results(response.output).items():
            await in_thread(run.guard().on_unguarded_result, tool, text)
        run.parallel.update(
            {item.call_id: together for item in response.output if item.type == "function_call"}
        )
        await self._own.on_llm_end(context, agent, response)

    async def on_tool_start(self, context: Context, agent: Agent[Any], tool: Tool) -> None:
        if not is_guarded(tool):
            run = current_run()
            if isinstance(context, ToolContext):
                call = tool_call(_name(tool), context.tool_arguments, context.tool_call_id, tool)
            else:
                call = tool_call(_name(tool), None, None)
            decision = await in_thread(run.guard().before_call, call, among=run.parallel.pop(call.id, None))
            if not decision.allowed:
                raise Denied(decision)
        await self._own.on_tool_start(context, agent, tool)

    async def on_tool_end(self, context: Context, agent: Agent[Any], tool: Tool, result: object) -> None:
        if not is_guarded(tool):
            # From here a result cannot be told from an error.
            await in_thread(current_run().guard().on_unguarded_result, _name(tool), result)
        await self._own.on_tool_end(context, agent, tool, result)

    async def on_llm_start(self, *args: Any, **kwargs: Any) -> None:
        await self._own.on_llm_start(*args, **kwargs)

    async def on_agent_end(self, *args: Any, **kwargs: Any) -> None:
        await self._own.on_agent_end(*args, **kwargs)

    async def on_handoff(self, *args: Any, **kwargs: Any) -> None:
        await self._own.on_handoff(*args, **kwargs)


def _name(tool: Tool) -> str:
    return tool.qualified_name if isinstance(tool, FunctionTool) else tool.name
