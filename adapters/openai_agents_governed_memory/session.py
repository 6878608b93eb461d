"""`GovernedSession`: an agent's history in a conversation's state, and its runs in that conversation."""

import json
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

from agents import (
    Agent,
    ItemHelpers,
    Runner,
    RunResult,
    RunResultStreaming,
    RunState,
    SessionSettings,
    ToolApprovalItem,
    TResponseInputItem,
)

from governed_memory import Conflict, Conversation, GovernedMemory, InvalidInput, Principal
from governed_memory.adapting import CallSite, Run, ToolGuard, checked_memory, in_thread
from openai_agents_governed_memory.hooks import GuardHooks
from openai_agents_governed_memory.runs import (
    ADAPTER,
    REVIEWS,
    SessionRun,
    current_site,
    observe_history,
    review_key,
    running,
    tool_call,
)

Input = str | list[TResponseInputItem] | RunState[Any]

# The items have the keys "0" to `count - 1`.
_HISTORY = ("openai_agents", "history")
_COUNT = "count"


class GovernedSession:
    """The SDK's `Session`. Its history is encrypted, kept from other users, and erased with its user."""

    session_settings: SessionSettings | None = None

    def __init__(
        self, memory: GovernedMemory, session_id: str, *, principal: Principal | None = None
    ) -> None:
        """`session_id` names the conversation. With no `principal`, `with chat:` names the user."""
        self.session_id, self._memory, self._principal = session_id, checked_memory(memory), principal
        memory.add_site_finder(current_site)

    async def run(self, agent: Agent[Any], input: Input, **options: Any) -> RunResult:
        """`Runner.run`, with this session and under the guard."""
        with self._running(input, options) as guarded:
            return await Runner.run(agent, input, **guarded)

    def run_streamed(self, agent: Agent[Any], input: Input, **options: Any) -> RunResultStreaming:
        """`Runner.run_streamed`, with this session and under the guard."""
        with self._running(input, options) as guarded:
            return Runner.run_streamed(agent, input, **guarded)

    async def approve(self, state: RunState[Any], item: ToolApprovalItem, reviewer: Principal) -> None:
        """Approve an interruption and its review. Raises `Denied` unless `reviewer` may decide reviews."""
        await in_thread(self._decide, item, self._memory.admin(reviewer).approve)
        state.approve(item)

    async def reject(self, state: RunState[Any], item: ToolApprovalItem, reviewer: Principal) -> None:
        """Reject an interruption and its review. Raises `Denied` unless `reviewer` may decide reviews."""
        await in_thread(self._decide, item, self._memory.admin(reviewer).reject)
        state.reject(item)

    async def get_items(
        self, limit: int | None = None, *, wrapper: object = None
    ) -> list[TResponseInputItem]:
        self._refuse_other_runs(wrapper)
        return await in_thread(self._latest, limit)

    async def add_items(self, items: list[TResponseInputItem], *, wrapper: object = None) -> None:
        self._refuse_other_runs(wrapper)
        await in_thread(self._append, items)

    async def pop_item(self, *, wrapper: object = None) -> TResponseInputItem | None:
        """Remove the last item. The conversation keeps its label."""
        return next(iter(await in_thread(self._latest, 1, remove=True)), None)

    async def clear_session(self, *, wrapper: object = None) -> None:
        """Destroy the history, and with it the conversation's label. Long-term records stay."""
        await self._conversation().state.aclear()

    @contextmanager
    def _running(self, input: Input, options: dict[str, Any]) -> Iterator[dict[str, Any]]:
        site = CallSite(
            run=Run(),
            principal=self._principal,
            thread=self.session_id,
            config={"configurable": {}},
            guarded_by={self._memory: None},
            outer=current_site(),
        )
        items = [] if isinstance(input, RunState) else ItemHelpers.input_to_new_input_list(input)
        token = running.set(SessionRun(self._memory, site, items))
        try:
            yield options | {"session": self, "hooks": GuardHooks(options.get("hooks"))}
        finally:
            running.reset(token)

    def _is_running(self) -> bool:
        run = running.get()
        return run is not None and run.memory is self._memory and run.site.thread == self.session_id

    def _refuse_other_runs(self, wrapper: object) -> None:
        """A `Runner` passes its context as `wrapper`, provided that all four history methods take one."""
        if wrapper is not None and not self._is_running():
            raise InvalidInput(
                "A Runner that is only given a GovernedSession runs its tools with no guard. "
                "Use `session.run(agent, ...)` or `session.run_streamed(agent, ...)`."
            )

    def _conversation(self) -> Conversation:
        user = self._principal.user if self._principal else None
        return self._memory.current_conversation(
            self._principal, user=user, thread=self.session_id, adapter=ADAPTER
        )

    def _decide(self, item: ToolApprovalItem, decide: Callable[[str], object]) -> None:
        key = review_key(tool_call(str(item.qualified_name), item.arguments, item.call_id))
        if review := self._conversation().state.get(key, namespace=REVIEWS):
            # If it was decided elsewhere meanwhile, the gate holds the resumed call to that decision.
            with suppress(Conflict):
                decide(review.decode())

    def _latest(self, limit: int | None, *, remove: bool = False) -> list[TResponseInputItem]:
        with self._conversation().state.transaction() as state:
            count = int(state.get(_COUNT, namespace=_HISTORY) or 0)
            first = 0 if limit is None else max(count - limit, 0)
            keys = [str(number) for number in range(first, count)]
            found = state.get_many(keys, namespace=_HISTORY)
            if remove:
                state.delete(*keys, namespace=_HISTORY)
                state.put(_COUNT, str(first).encode(), namespace=_HISTORY)
        return [json.loads(found[key]) for key in keys]

    def _append(self, items: list[TResponseInputItem]) -> None:
        chat = self._conversation()
        if not self._is_running():
            observe_history(ToolGuard(chat), items)
        values = [json.dumps(item).encode() for item in items]
        with chat.state.transaction() as state:
            count = int(state.get(_COUNT, namespace=_HISTORY) or 0)
            entries = {str(number): value for number, value in enumerate(values, count)}
            state.put_many(entries | {_COUNT: str(count + len(values)).encode()}, namespace=_HISTORY)
