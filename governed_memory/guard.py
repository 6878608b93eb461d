"""`chat.guard`: the gates for tools and text that this memory does not hold. Adapters' guards call it."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

from governed_memory.engine import actions, observations
from governed_memory.engine.actions import ParallelCalls
from governed_memory.engine.inputs import Names, checked_flag, checked_string, checked_strings
from governed_memory.engine.work import Caller, Core, begin_call
from governed_memory.kernel.decisions import Decision
from governed_memory.kernel.names import checked_name, checked_names

Hints = Mapping[str, Any]
ToolCall = tuple[str, Mapping[str, Any], str | None] | tuple[str, Mapping[str, Any], str | None, Hints | None]


class Guard:
    """Refusals come back as decisions, so that a guard can hand them to the model."""

    def __init__(self, core: Core, caller: Caller) -> None:
        self._core = core
        self._caller = caller

    def observe_input(self, text: str) -> None:
        """Note what the user typed in this turn, to vouch for arguments. The label stays as it is."""
        with begin_call(self._core, self._caller, "observe") as call:
            observations.observe_input(call, self._caller, checked_string(text, "text"))

    def authorize_tool(
        self,
        name: str,
        arguments: Mapping[str, Any] | None = None,
        *,
        call_id: str | None = None,
        hints: Hints | None = None,
        is_hand_off: bool = False,
        among: ParallelCalls | None = None,
        after: Iterable[str] = (),
    ) -> Decision:
        """`authorize` a tool call and, if it may run, `observe` its output before it does.

        `after` names the tools whose output is in the model's context, in case any went unobserved.
        `hints` may hold the arguments' JSON "schema" and MCP "annotations", which only tighten default rules.
        """
        request = actions.request(name, arguments, is_tool=True, id=call_id, hints=hints)
        request = replace(request, is_hand_off=checked_flag(is_hand_off, "is_hand_off"))
        return actions.authorize(self._core, self._caller, request, among, checked_names(after, "after"))

    def hold_tools(
        self,
        calls: Iterable[ToolCall],
        *,
        among: ParallelCalls | None = None,
        after: Iterable[str] = (),
    ) -> list[Decision | None]:
        """The hold, if any, that each (name, arguments, call id) would meet. Hints may come fourth."""
        with begin_call(self._core, self._caller, "hold") as call:
            batch = [
                actions.request(name, arguments, is_tool=True, id=id, hints=hints[0] if hints else None)
                for name, arguments, id, *hints in calls
            ]
            return actions.holds(call, self._caller, batch, among, checked_names(after, "after"))

    def pause_tool(self, name: str, arguments: Mapping[str, Any] | None, *, call_id: str) -> None:
        """An allowed call was interrupted, so `authorize_tool` lets it start once more."""
        with begin_call(self._core, self._caller, "pause") as call:
            actions.pause(call, self._caller, actions.request(name, arguments, is_tool=True, id=call_id))

    def screen(self, texts: Iterable[str], *, source: str, include_untrusted: bool = False) -> list[Decision]:
        """Gate texts that are stored elsewhere. Show the model only those whose decision allows it."""
        with begin_call(self._core, self._caller, "screen") as call:
            batch = checked_strings(texts, "texts")
            untrusted = checked_flag(include_untrusted, "include_untrusted")
            source = checked_name(source, "source")
            decisions = observations.screen(call, self._caller, batch, source, include_untrusted=untrusted)
            return call.measurement.returning(decisions)

    def screen_write(self, text: str, *, source: Names | None = None) -> Decision:
        """Whether `text`, written here and now, may go to a store that keeps no labels."""
        with begin_call(self._core, self._caller, "screen_write") as call:
            text, sources = checked_string(text, "text"), checked_names(source, "source") or ["agent"]
            return observations.screen_write(call, self._caller, text, sources)
