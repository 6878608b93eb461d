"""`demo --serve`: the console on the support desk's memory, until it is interrupted."""

import signal
from collections.abc import Awaitable, Callable
from contextlib import suppress
from threading import Lock

import click
import uvicorn
from fastapi import FastAPI, Request, Response
from fastapi.concurrency import run_in_threadpool
from opentelemetry.trace import TracerProvider

from fastapi_governed_memory import create_app
from governed_memory import GovernedMemory
from governed_memory.cli.demo import desk
from governed_memory.cli.documents import print_json
from governed_memory.cli.listening import listening, url_of
from governed_memory.cli.options import Settings
from governed_memory.cli.terminal import Screen

_LOOPBACK = "127.0.0.1"


def serve(folder: str, port: int, settings: Settings, provider: TracerProvider) -> None:
    with (
        listening(_LOOPBACK, port) as listener,
        GovernedMemory(
            folder, policy=desk.POLICY, embedder=settings.embedder, tracer_provider=provider
        ) as memory,
    ):
        app = build_app(memory, lambda outcome: click.echo(f"The paused run finished: {outcome}", err=True))
        url = f"{url_of(listener)}/console/"
        # Uvicorn raises the signal again once it has stopped, and the folder must still be removed.
        signal.signal(signal.SIGTERM, signal.default_int_handler)
        with suppress(KeyboardInterrupt):
            _welcome(settings, url, desk.operators_key(memory))
            uvicorn.Server(uvicorn.Config(app, log_level="warning")).run([listener])


def build_app(memory: GovernedMemory, finished: Callable[[str], None]) -> FastAPI:
    """Fills the memory, and plays the application, whose job it is to resume a run after its review."""
    refund, app, turn = desk.fill(memory), create_app(memory), Lock()

    def resume() -> None:
        with turn:
            if (outcome := refund.resume()) is not None:
                finished(outcome)

    @app.middleware("http")
    async def resume_when_decided(
        request: Request, answer: Callable[[Request], Awaitable[Response]]
    ) -> Response:
        response = await answer(request)
        if request.method == "POST" and refund.review_id in request.url.path and response.status_code < 400:
            await run_in_threadpool(resume)
        return response

    return app


def _welcome(settings: Settings, url: str, key: str | None) -> None:
    if settings.as_json:
        print_json({"url": url, "key": key})
        return
    screen = Screen()
    screen.row("The console is at ", (url, "bold cyan"))
    screen.say("Sign in with this key:")
    screen.row((f"  {key}", "bold"))
    screen.blank()
    screen.say(
        "A LangGraph run is paused on a refund of 4200. Approve or reject it under Reviews, and it finishes. "
        "Under Memory, look as jane or bob, for the purpose support. Ctrl+C stops it, and deletes the data."
    )
