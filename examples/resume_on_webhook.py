"""The agent of refund_agent.py, resumed by a webhook once someone has decided its review in the console.

pip install ".[langgraph,fastapi]" standardwebhooks langchain-PROVIDER
python -m examples.resume_on_webhook PROVIDER:MODEL
"""

import argparse
import socket
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from tempfile import TemporaryDirectory
from threading import Lock
from typing import Any

import uvicorn
from fastapi import FastAPI, HTTPException, Request
from fastapi.concurrency import run_in_threadpool
from langchain.agents import create_agent
from langchain.chat_models import init_chat_model
from langchain_core.language_models import BaseChatModel
from standardwebhooks import Webhook, WebhookVerificationError

from examples import refund_agent as desk
from fastapi_governed_memory import create_app
from governed_memory import GovernedMemory, Principal, delivering_webhooks
from langgraph_governed_memory import govern

OPERATOR = Principal("dana", tenant="acme", roles=["admin"])


def receiver(agent: Any, memory: GovernedMemory, secret: str) -> FastAPI:
    app, verifier, one_at_a_time = FastAPI(docs_url=None, redoc_url=None), Webhook(secret), Lock()

    def resume(review_id: str) -> None:
        # A message names nobody. The review says whose run it is, and the guard reads the decision itself.
        review = memory.admin(OPERATOR).review(review_id)
        if review.user is None or review.conversation is None:
            return  # It was erased meanwhile.
        principal = replace(desk.JANE, user=review.user)
        config = {"configurable": {"thread_id": review.conversation, "principal": principal}}
        with one_at_a_time:
            # A message may come twice, and the run has then finished.
            if agent.get_state(config).next:
                desk.show(agent.invoke(None, config)["messages"][-2:])

    @app.post("/reviews")
    async def on_review(request: Request) -> None:
        try:
            message = verifier.verify(await request.body(), dict(request.headers))
        except (WebhookVerificationError, ValueError):
            raise HTTPException(401) from None
        about = message["data"]
        if message["type"] == "review.opened":
            print(f"A review waits at {about['url']}")
        elif message["type"] in ("review.approved", "review.rejected") and about["kind"] == "action":
            # Answering only afterwards has the message sent again, should this process die.
            await run_in_threadpool(resume, about["review"])

    return app


@contextmanager
def application(model: BaseChatModel, memory: GovernedMemory, url: str) -> Iterator[FastAPI]:
    """Runs the agent until it pauses, and gives the app to serve at `url`."""
    tools = [desk.read_email, desk.save_note, desk.recall_notes, desk.refund]
    agent = govern(create_agent(model, tools, system_prompt=desk.PROMPT), memory)
    webhook = memory.admin(OPERATOR).set_webhook(f"{url}/reviews", console=f"{url}/memory/console")
    assert webhook.secret
    app = receiver(agent, memory, webhook.secret)
    app.mount("/memory", create_app(memory))
    for day, request in desk.REQUESTS.items():
        config = {"configurable": {"thread_id": day, "principal": desk.JANE}}
        agent.invoke({"messages": [("user", request)]}, config)
    with delivering_webhooks(memory):
        yield app


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("model", help="PROVIDER:MODEL, as init_chat_model takes it")
    model = init_chat_model(parser.parse_args().model)
    with (
        socket.create_server(("127.0.0.1", 0)) as listener,
        TemporaryDirectory() as folder,
        GovernedMemory(folder, policy=desk.POLICY) as memory,
        application(model, memory, f"http://127.0.0.1:{listener.getsockname()[1]}") as app,
    ):
        key = memory.admin(OPERATOR).create_key(users=["dana"], roles=["reviewer"])
        print(f"Sign in with {key.secret}")
        uvicorn.Server(uvicorn.Config(app, log_level="warning")).run([listener])


if __name__ == "__main__":
    main()
