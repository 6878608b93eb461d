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
from governed_memory.engine.actions import ParallelCalls
from governed_memory.errors import Denied
from governed_memory.kernel.decisions import Decision, Verdict
from governed_memory.kernel.policy import UNGUARDED
from governed_memory.notices import listening

# Where a conversation's state keeps a digest of each result in its history that has been scanned.
_HISTORY = ("guard", "history")
_PAGE = 32
_HAD_A_TURN = "turn"

_in_a_tool: ContextVar[bool] = ContextVar("governed_memory_in_a_tool", default=False)


@dataclass(frozen=True)
class ToolCall:
    """One call of a tool.

    Attributes:
        id: Needed for a call that can be paused. It stays the same when the call resumes.
        hints: The tool's JSON "schema" and MCP "annotations". They can only tighten its default rules.
        is_hand_off: The framework says that the tool only passes control to another agent. If the policy
            does not list it, it adds nothing to the label.
    """

    name: str
    arguments: Mapping[str, Any]
    id: str | None = None
    hints: Mapping[str, Any] | None = field(default=None, compare=False)
    is_hand_off: bool = field(default=False, compare=False)


class ToolGuard:
    """Guards the tool calls of one conversation. It keeps no state, so make one wherever it is needed."""

    def __init__(self, chat: Conversation) -> None:
        self.chat = chat

    @property
    def _is_nested(self) -> bool:
        return self.chat._caller.is_nested or _in_a_tool.get()

    def on_input(self, text: str) -> None:
        """Note what the user typed in this turn. Pass no history, summary or hand-off.

        Inside a tool or another agent's run it does nothing, since there the "user" is a model.
        """
        if text and not self._is_nested:
            self.chat.guard.observe_input(text)

    def on_turn(self, *, has_replies: bool) -> None:
        """Note that a run begins. `has_replies` says whether its input holds a model's earlier replies.

        If it does in a conversation that has had no turn, nothing says what that model had read, so the
        conversation becomes unverified.
        """
        if self._is_nested:
            return
        if not has_replies:
            self._remember([_HAD_A_TURN])
        elif self.chat.state.get(_HAD_A_TURN, namespace=_HISTORY) is None:
            self.chat.observe(UNGUARDED)

    def on_history(
        self,
        results: Iterable[tuple[str, object]],
        *,
        guarded: Iterable[tuple[str, object]] = (),
        source: str | None = None,
    ) -> None:
        """Scan (tool, result) pairs that arrived by no guarded call, each once in a conversation.

        Args:
            guarded: Pairs that `after_call` has had, and that need no scan when they come back later.
            source: What the results count as, in place of their tools' sources.
        """
        new = _by_digest(results)
        pages = _in_pages(list(new))
        if new:
            # The model need not wait for the run's checkpoints: a mark that is missed only costs a scan.
            with self.chat.state._as_stored(read_only=True) as state:
                for digest in state.get_many(pages, namespace=_HISTORY):
                    for each in pages.pop(digest):
                        del new[each]
                for digest in state.get_many(new, namespace=_HISTORY):
                    del new[digest]
        for tool, data in new.values():
            self.chat.observe(source, tool=tool, result=data, vouch=False)
        # Only now, so that a failure in between leaves them to be scanned again.
        self._remember([*_by_digest(guarded), *new, *pages])

    def _remember(self, marks: list[str]) -> None:
        """A mark that a crash loses only makes a later turn more careful."""
        if entries := dict.fromkeys(marks, b""):
            self.chat.state.submit(lambda state: state.put_many(entries, namespace=_HISTORY, overwrite=False))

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
                call.name,
                call.arguments,
                call_id=call.id,
                hints=call.hints,
                is_hand_off=call.is_hand_off,
                among=among,
                after=after,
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
        if not call.is_hand_off:
            self.chat.observe(tool=call.name, result="" if result is None else as_data(result))

    def on_error(self, call: ToolCall, error: object) -> None:
        """Scan the error that a call gave in place of a result: an exception, or its message to the model."""
        if not isinstance(error, Denied):
            self.chat.observe(tool=call.name, result=as_data(error), vouch=False)

    def on_pause(self, call: ToolCall) -> None:
        """Note that an allowed call was interrupted, so that `before_call` lets it start once more."""
        if call.id is not None:
            self.chat.guard.pause_tool(call.name, call.arguments, call_id=call.id)

    def on_unguarded_result(self, tool: str, result: object = None) -> None:
        """Scan the result of a call that no guard saw, such as one that the model's provider ran."""
        self.chat.observe(tool=tool, result=as_data(result), vouch=False)


@contextmanager
def running_tool() -> Iterator[HeldChanges]:
    """Run a tool inside this, to learn of changes that it makes through any adapter and that are held."""
    held, token = HeldChanges(), _in_a_tool.set(True)
    try:
        with listening(held.add):
            yield held
    finally:
        _in_a_tool.reset(token)


def _in_pages(digests: list[str]) -> dict[str, list[str]]:
    """Full pages of `digests`, each under a digest of its own, so that a long history needs few look-ups."""
    pages = (digests[end - _PAGE : end] for end in range(_PAGE, len(digests) + 1, _PAGE))
    return {sha256("".join(page).encode()).hexdigest(): page for page in pages}


def _by_digest(results: Iterable[tuple[str, object]]) -> dict[str, tuple[str, object]]:
    pairs = ((tool, as_data(result)) for tool, result in results)
    return {sha256(ascii(pair).encode()).hexdigest(): pair for pair in pairs}
