"""What the middleware and the callback both do: put a tool call to the gates."""

import logging
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import partial

from langchain_core.runnables import RunnableConfig

from governed_memory import Conversation, Decision, GovernedMemory, IdentityError, Rule, Verdict
from governed_memory.adapting import ParallelCalls, PrincipalSource
from langchain_governed_memory.guard.approvals import Questions
from langchain_governed_memory.guard.calls import ToolCall
from langchain_governed_memory.runs import marker_of, task_of

logger = logging.getLogger("governed_memory")

ADAPTER = "guard"
_AFTER_A_PAUSE = (Rule.REVIEW_APPROVED, Rule.REVIEW_REJECTED, Rule.ACTION_RESUMED)


@dataclass(frozen=True)
class ToolGuard:
    memory: GovernedMemory
    principal: PrincipalSource | None

    def decide(
        self, config: RunnableConfig, call: ToolCall, chosen: Sequence[ToolCall], after: Sequence[str] = ()
    ) -> Decision:
        """A hold pauses the graph if it can be resumed.

        Args:
            chosen: The calls that this node was given, if `call` is one of them.
            after: The tools whose output is in the model's context.
        """
        chat = self._conversation()
        step = _step_of(config) if chosen else None
        among = marker_of(config).notes.setdefault((self.memory, step), ParallelCalls()) if step else None
        questions = Questions(self.memory, config, chat.principal, self._thread)
        if len(chosen) > 1 and questions.can_pause:
            # A node runs again from its start on resume, so none of its calls may run before the last pause.
            batch = [(each.name, each.arguments, _call_id(config, each)) for each in chosen]
            questions.settle_first(chosen, partial(chat.guard.hold_tools, batch, among=among, after=after))
        id = _call_id(config, call)
        authorize = partial(
            chat.guard.authorize_tool, call.name, call.arguments, call_id=id, among=among, after=after
        )
        decision = authorize()
        while decision.verdict is Verdict.HOLD and questions.ask(call, decision):
            decision = authorize()
        if decision.rule in _AFTER_A_PAUSE:
            questions.skip_earlier_answers()
        return decision

    def note_pause(self, config: RunnableConfig, call: ToolCall) -> None:
        self._conversation().guard.pause_tool(call.name, call.arguments, call_id=_call_id(config, call))

    def observe_tools(self, tools: Iterable[str]) -> None:
        chat = self._conversation()
        for tool in tools:
            chat.observe(tool=tool)

    def observe_ungoverned_memory(self, tool: str) -> None:
        logger.warning(
            "The tool %r did not use this memory, so its output is unverified. Give it a GovernedStore or no "
            "store= of its own, or list it under [tools].",
            tool,
        )
        self._conversation().observe("unguarded", tool=tool)

    def _thread(self, thread: str | None) -> Conversation:
        return self.memory.current_conversation(self.principal, thread=thread, adapter=ADAPTER)

    def _conversation(self) -> Conversation:
        if chat := self.memory.running_conversation(self.principal, adapter=ADAPTER):
            return chat
        # A conversation of its own would have seen nothing, and would allow anything.
        raise IdentityError(
            "The guard cannot tell which conversation this call is in: LangChain does not show it the config "
            "of a tool or model that is called directly, or by a chain's `batch`. Call it through "
            "RunnableLambda(tool.invoke), or inside `with memory.conversation(principal, id=thread_id):`."
        )


def _call_id(config: RunnableConfig, call: ToolCall) -> str:
    """A model may use one id twice, but not in one task."""
    return f"{task_of(config)[1]}#{ascii(call.id)[:200]}"


def _step_of(config: RunnableConfig) -> tuple[str, ...] | None:
    """The checkpoints that a node runs from, which it shares with exactly the nodes that run beside it."""
    # The functional API's tasks share one too, but run one after another. Their paths end in True.
    if config.get("metadata", {}).get("langgraph_path", (True,))[-1] is True:
        return None
    return tuple(config.get("configurable", {}).get("checkpoint_map", {}).values())
