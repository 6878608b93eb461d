"""`ToolGuard`: what happens before and after a tool call, in any framework.

The gates decide. The guard chooses what to tell them: which text may vouch for a later call's arguments
(the user's own words, and the result of a call that the guard allowed), and which text only marks the
conversation (errors, and results that arrived by another way).
"""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from hashlib import sha256
from typing import Any

from governed_memory.agents.messages import HeldChanges
from governed_memory.agents.results import as_data
from governed_memory.conversation import Conversation
from governed_memory.detection.protocol import strings_in
from governed_memory.engine.actions import ParallelCalls
from governed_memory.errors import Denied
from governed_memory.kernel.decisions import Decision, Verdict
from governed_memory.notices import listening

# Where a conversation's state keeps a digest of each result that a client has sent back.
_HISTORY = ("guard", "history")

_in_a_tool: ContextVar[bool] = ContextVar("governed_memory_in_a_tool", default=False)


@dataclass(frozen=True)
class ToolCall:
    """One call of a tool.

    Attributes:
        id: Needed for a call that can be paused. It stays the same when the call resumes.
        hints: The tool's JSON "schema" and MCP "annotations". They can only tighten its default rules.
    """

    name: str
    arguments: Mapping[str, Any]
    id: str | None = None
    hints: Mapping[str, Any] | None = field(default=None, compare=False)


class ToolGuard:
    """Guards the tool calls of one conversation. It keeps no state, so make one wherever it is needed."""

    def __init__(self, chat: Conversation) -> None:
        self.chat = chat

    def on_input(self, text: str) -> None:
        """Note what the user typed in this turn. Pass no history, summary or hand-off.

        Inside a tool or another agent's run it does nothing, since there the "user" is a model.
        """
        if text and not self.chat._caller.is_nested and not _in_a_tool.get():
            self.chat.guard.observe_input(text)

    def on_history(self, results: Iterable[tuple[str, object]]) -> None:
        """Scan the (tool, result) pairs in the history that a client sent, each once in a conversation."""
        texts = [(tool, _text(result)) for tool, result in results]
        if not texts:
            return
        by_digest = {sha256(ascii(pair).encode()).hexdigest(): pair for pair in texts}
        with self.chat.state.transaction() as state:
            known = state.get_many(by_digest, namespace=_HISTORY)
        new = [digest for digest in by_digest if digest not in known]
        for digest in new:
            self.on_unguarded_result(*by_digest[digest])
        if new:
            with self.chat.state.transaction() as state:
                state.put_many(dict.fromkeys(new, b""), namespace=_HISTORY)

    def before_call(
        self,
        call: ToolCall,
        *,
        among: ParallelCalls | None = None,
        after: Iterable[str] = (),
        ask: Callable[[ToolCall, Decision], bool] | None = None,
    ) -> Decision:
        """Decide whether `call` may run. If it may, the conversation takes on the tool's source at once.

        Args:
            among: Shared by the calls that the model chose together, so that none affects another's verdict.
            after: The tools whose results are in the model's context, in case any went unobserved.
            ask: Puts a held call to a reviewer. It returns True to have the call decided again, returns
                False to leave it held, or raises to pause the run.
        """
        after = tuple(after)
        while True:
            decision = self.chat.guard.authorize_tool(
                call.name, call.arguments, call_id=call.id, hints=call.hints, among=among, after=after
            )
            if decision.verdict is not Verdict.HOLD or ask is None or not ask(call, decision):
                return decision

    def holds(
        self, calls: Sequence[ToolCall], *, among: ParallelCalls | None = None, after: Iterable[str] = ()
    ) -> list[tuple[ToolCall, Decision]]:
        """Open the reviews that `calls` need, and return those calls. No approval or allowance is spent."""
        batch = [(call.name, call.arguments, call.id, call.hints) for call in calls]
        found = self.chat.guard.hold_tools(batch, among=among, after=after)
        return [(call, hold) for call, hold in zip(calls, found, strict=True) if hold is not None]

    def after_call(self, call: ToolCall, result: object) -> None:
        """Scan and note the result of a call that `before_call` allowed: text, or nested data."""
        self.chat.observe(tool=call.name, result="" if result is None else as_data(result))

    def on_error(self, call: ToolCall, error: object) -> None:
        """Scan the error that a call gave in place of a result: an exception, or its message to the model."""
        if not isinstance(error, Denied):
            self.chat.observe(tool=call.name, text=_text(error))

    def on_pause(self, call: ToolCall) -> None:
        """Note that an allowed call was interrupted, so that `before_call` lets it start once more."""
        if call.id is not None:
            self.chat.guard.pause_tool(call.name, call.arguments, call_id=call.id)

    def on_unguarded_result(self, tool: str, result: object = None) -> None:
        """Scan the result of a call that no guard saw, such as one that the model's provider ran."""
        self.chat.observe(tool=tool, text=None if result is None else _text(result))


@contextmanager
def running_tool() -> Iterator[HeldChanges]:
    """Run a tool inside this, to learn of changes that it makes through any adapter and that are held."""
    held, token = HeldChanges(), _in_a_tool.set(True)
    try:
        with listening(held.add):
            yield held
    finally:
        _in_a_tool.reset(token)


def _text(result: object) -> str:
    return "\n".join(strings_in(as_data(result)))
