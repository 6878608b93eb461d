"""For an app of your own: each request runs inside its conversation."""

import inspect
import types
from collections.abc import Awaitable, Callable, Generator
from contextlib import nullcontext
from contextvars import Context, copy_context
from typing import Any, TypeVar

from starlette.concurrency import run_in_threadpool
from starlette.requests import HTTPConnection
from starlette.status import WS_1008_POLICY_VIOLATION
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from fastapi_governed_memory.responses import error_response
from governed_memory import Conversation, Denied, GovernedMemoryError

Result = TypeVar("Result")
Finder = Callable[[HTTPConnection], Conversation | Awaitable[Conversation | None] | None]


class ConversationMiddleware:
    """Makes a conversation current until the response and its background tasks end, and answers `Denied`.

    Args:
        conversation: Gives a request's conversation, or None if it has none. A plain function runs in a
            worker thread.
    """

    def __init__(self, app: ASGIApp, *, conversation: Finder) -> None:
        self._app, self._find = app, conversation

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] not in ("http", "websocket"):
            return await self._app(scope, receive, send)
        try:
            chat = await self._conversation_of(HTTPConnection(scope))
        except GovernedMemoryError as error:
            return await _refuse(error, scope, receive, send)
        outside, has_answered = copy_context(), False

        async def receive_outside() -> Message:
            return await _within(outside, receive())

        async def send_outside(message: Message) -> None:
            nonlocal has_answered
            has_answered = True
            await _within(outside, send(message))

        try:
            with chat or nullcontext():
                await self._app(scope, receive_outside, send_outside)
        except (Denied, ExceptionGroup) as error:
            if has_answered or (denied := _denial_in(error)) is None:
                raise
            await _refuse(denied, scope, receive, send)

    async def _conversation_of(self, connection: HTTPConnection) -> Conversation | None:
        is_async = inspect.iscoroutinefunction(self._find)
        found = self._find(connection) if is_async else await run_in_threadpool(self._find, connection)
        found = await found if inspect.isawaitable(found) else found
        if not isinstance(found, Conversation | None):
            raise TypeError(f"conversation= must give a Conversation or None, not {type(found).__name__}.")
        return found


async def _refuse(error: GovernedMemoryError, scope: Scope, receive: Receive, send: Send) -> None:
    if scope["type"] == "websocket":
        await send({"type": "websocket.close", "code": WS_1008_POLICY_VIOLATION})
    else:
        await error_response(error)(scope, receive, send)


def _denial_in(error: BaseException) -> Denied | None:
    """The denial in an error. A group counts only if all of it is denials, so nothing is swallowed."""
    if isinstance(error, ExceptionGroup):
        denials = [_denial_in(each) for each in error.exceptions]
        return denials[0] if all(denials) else None
    return error if isinstance(error, Denied) else None


@types.coroutine
def _within(context: Context, awaitable: Awaitable[Result]) -> Generator[Any, Any, Result]:
    """Await something in another context, but in this task.

    A server that resumes reading its socket keeps the context it was called in, and starts the connection's
    next request there. Behind a proxy that is another user's, which would inherit this conversation.
    """
    steps = awaitable.__await__()
    advance: Callable[[Any], Any] = steps.send
    value: Any = None
    while True:
        try:
            signal = context.run(advance, value)
        except StopIteration as done:
            result: Result = done.value
            return result
        try:
            advance, value = steps.send, (yield signal)
        except BaseException as error:  # noqa: BLE001 (handed on, such as a cancellation)
            advance, value = steps.throw, error
