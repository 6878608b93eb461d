"""A first use of each extra, in an environment that has no other: `python uses.py EXTRA [POSTGRES_URL]`."""

import asyncio
import json
import os
import pkgutil
import re
import subprocess
import sys
from http.server import BaseHTTPRequestHandler, HTTPServer
from importlib import import_module
from pathlib import Path
from threading import Thread

from governed_memory import GovernedMemory, MasterKeyError, Principal, VaultKey

JANE = Principal("jane")
FACT, QUERY = "She drinks green tea", "a drink"
COMMAND = Path(sys.executable).with_name("governed-memory")


def command(*arguments):
    return subprocess.run([COMMAND, *arguments], check=True, stdout=subprocess.PIPE, text=True).stdout


def import_all(name, but=()):
    for module in pkgutil.iter_modules(import_module(name).__path__, f"{name}."):
        if not module.name.endswith(("__main__", *but)):
            import_all(module.name, but) if module.ispkg else import_module(module.name)


def filled(location=":memory:", **options):
    memory = GovernedMemory(location, **options)
    memory.conversation(JANE).write(FACT, source="user")
    return memory


def use_none():
    # Alembic runs the one, and the other needs LangGraph.
    import_all("governed_memory", but=("migrations.env", "cli.demo", "ledger.pipeline"))
    with filled("memory", exact_below=0) as memory:
        memory.warm(JANE)
        assert memory.conversation(JANE).search(QUERY)[0].record.text == FACT
    Path("notes.json").write_text('[{"text": "Call +1 415 555 2671 about the bicycle"}]')
    command("import", "notes.json", "--source", "user", "--user", "jane")
    assert "bicycle" in command("search", "cycling", "--user", "jane")
    command("audit", "verify")
    command("doctor")


def use_langchain():
    import_all("langchain_governed_memory")
    from langchain_governed_memory import GovernedRetriever

    with filled() as memory:
        found = GovernedRetriever(memory=memory).invoke(QUERY, {"configurable": {"principal": JANE}})
    assert found[0].page_content == FACT


def use_langgraph():
    import_all("langgraph_governed_memory")
    assert "action.tainted" in command("demo")


def use_llama_index():
    import_all("llama_index_governed_memory")
    from llama_index.core.llms import ChatMessage

    from llama_index_governed_memory import GovernedChatMemory

    with filled() as memory:
        session = GovernedChatMemory.from_defaults(memory, principal=JANE)
        session.put(ChatMessage(role="user", content=QUERY))
        assert FACT in session.get()[-1].content


def use_openai_agents():
    import_all("openai_agents_governed_memory")
    from agents import Agent, RunConfig
    from agents.testing import ScriptedModel, assistant_message

    from openai_agents_governed_memory import GovernedSession

    agent = Agent(name="support", model=ScriptedModel([[assistant_message(FACT)]]))
    with filled() as memory:
        session = GovernedSession(memory, "ticket-1", principal=JANE)
        asyncio.run(session.run(agent, QUERY, run_config=RunConfig(tracing_disabled=True)))
        assert asyncio.run(session.get_items())[0]["content"] == QUERY


def use_mem0():
    import_all("mem0_governed_memory")
    from qdrant_client import QdrantClient, models

    from mem0_governed_memory import Memory

    old = QdrantClient(path="old")
    old.create_collection("mem0", models.VectorParams(size=1, distance="Dot"))
    old.upsert("mem0", [models.PointStruct(id=1, vector=[1], payload={"data": FACT, "user_id": "jane"})])
    old.close()
    command("import", "old", "--from", "mem0", "--source", "user")
    # Mem0 builds this provider, and a search never calls it.
    shim = Memory.from_config({"llm": {"provider": "openai", "config": {"api_key": "unused"}}})
    assert shim.search(QUERY, filters={"user_id": "jane"})["results"][0]["memory"] == FACT


def use_fastapi():
    import_all("fastapi_governed_memory")
    import httpx

    key = json.loads(command("keys", "create", "--user", "jane", "--role", "admin", "--json"))["secret"]
    with subprocess.Popen([COMMAND, "serve", "--port", "0"], stdout=subprocess.PIPE, text=True) as server:
        try:
            url = re.search(r"http://127.0.0.1:\d+", server.stdout.readline())[0]
            with httpx.Client(base_url=url, follow_redirects=True, timeout=60) as client:
                headers = {"Authorization": f"Bearer {key}"}
                client.post("/v1/records", json={"text": FACT}, headers=headers).raise_for_status()
                client.get("/console/static/console.css").raise_for_status()
                token = re.search(r'name="csrf" value="(\w+)"', client.get("/console/sign-in").text)[1]
                page = client.post("/console/sign-in", data={"csrf": token, "key": key}).raise_for_status()
                assert "sign-in" not in page.url.path
        finally:
            server.terminate()


def use_mcp():
    import_all("mcp_governed_memory")
    from mcp import Client

    from mcp_governed_memory import create_server

    async def recall(memory):
        async with Client(create_server(memory, JANE)) as client:
            return (await client.call_tool("recall", {"query": QUERY})).structured_content

    with filled() as memory:
        assert asyncio.run(recall(memory))["memories"][0]["text"] == FACT


def use_postgres():
    with filled(sys.argv[2], key="a master key that only this check uses") as memory:
        assert memory.conversation(JANE).search(QUERY)[0].record.text == FACT


def use_tracing():
    import httpx

    from governed_memory.cli.demo.otlp import tracer_provider
    from governed_memory.cli.telemetry import served_metrics

    received = []

    class Collector(BaseHTTPRequestHandler):
        def do_POST(self):
            received.append(self.rfile.read(int(self.headers["Content-Length"])))
            self.send_response(200)
            self.end_headers()

    with HTTPServer(("127.0.0.1", 0), Collector) as server:
        Thread(target=server.handle_request, daemon=True).start()
        with tracer_provider(f"http://127.0.0.1:{server.server_port}/v1/traces") as provider:
            filled(tracer_provider=provider).close()
    assert b"governed_memory." in received[0]
    with served_metrics("127.0.0.1", server.server_port) as meters, filled(meter_provider=meters):
        assert (
            "governed_memory_decisions_total"
            in httpx.get(f"http://127.0.0.1:{server.server_port}/metrics").text
        )


def use_vault():
    class Sealed(BaseHTTPRequestHandler):
        def do_POST(self):
            self.rfile.read(int(self.headers["Content-Length"]))
            self.send_response(503)
            self.send_header("Content-Type", "application/json")
            self.end_headers()
            self.wfile.write(b'{"errors": ["Vault is sealed"]}')

    with HTTPServer(("127.0.0.1", 0), Sealed) as server:
        Thread(target=server.handle_request, daemon=True).start()
        os.environ.update(VAULT_ADDR=f"http://127.0.0.1:{server.server_port}", VAULT_TOKEN="none")
        try:
            filled(key=VaultKey("memory"))
        except MasterKeyError as error:
            assert "Vault is sealed" in str(error)
        else:
            raise AssertionError("It opened with no key.")


def use_training():
    command("scanner", "train", "labelled.jsonl", "--only-mine", "--out", "mine.npz")
    assert "mine.npz" in command("scanner", "eval", "labelled.jsonl", "--weights", "mine.npz")


if __name__ == "__main__":
    assert "Usage:" in command("--help")
    globals()[f"use_{sys.argv[1].replace('-', '_')}"]()
