"""`governed-memory mcp` as a process, driven by the SDK's client."""

import asyncio
import json
import os
import re
import signal
import socket
import subprocess
import sys
from functools import partial
from pathlib import Path

import httpx2
import pytest
from click.testing import CliRunner
from mcp import Client, StdioServerParameters
from mcp.client.stdio import stdio_client
from mcp.client.streamable_http import streamable_http_client

from governed_memory import GovernedMemory
from governed_memory.cli import main
from integrations_tests.support import DANA

ROOT = Path(__file__).parents[3]
COMMAND = ["-m", "governed_memory.cli"]
FACT = "She drinks green tea"
HELLO = {"protocolVersion": "2025-11-25", "capabilities": {}, "clientInfo": {"name": "t", "version": "1"}}
NOISY_SERVER = """
import logging
from governed_memory import GovernedMemory
from integrations_tests.support import JANE, hashed_words
from mcp_governed_memory import create_server, run_stdio

def noisy(texts):
    print("embedding")
    return hashed_words(texts)

logging.basicConfig(level=logging.DEBUG)
run_stdio(create_server(GovernedMemory(":memory:", embedder=noisy), JANE))
"""


async def use_every_tool(client):
    assert not (await client.call_tool("remember", {"text": FACT, "key": "drink"})).is_error
    for tool, arguments in [("recall", {"query": "favourite beverage"}), ("history", {"key": "drink"})]:
        found = (await client.call_tool(tool, arguments)).structured_content["memories"][-1]
        assert (found["text"], found["source"]) == (FACT, "unguarded")
    refused = await client.call_tool("check_action", {"action": "refund"})
    assert refused.is_error and "action.tainted" in refused.content[0].text
    assert (await client.call_tool("forget", {"key": "drink"})).structured_content["status"] == "forgotten"


@pytest.mark.slow
async def test_the_manuals_configuration_works_over_stdio(tmp_path):
    block = re.search(r"```json\n(.*?)```", (ROOT / "docs/mcp.md").read_text(), re.DOTALL)[1]
    arguments = json.loads(block)["mcpServers"]["memory"]["args"]
    arguments[arguments.index("--memory") + 1] = str(tmp_path / "memory")
    launch = StdioServerParameters(command=sys.executable, args=[*COMMAND, *arguments], env=dict(os.environ))
    with (tmp_path / "log").open("w") as log:
        async with Client(stdio_client(launch, errlog=log)) as client:
            await use_every_tool(client)
    logged = (tmp_path / "log").read_text()
    assert 'otherwise = "review"' in logged and "green tea" not in logged


@pytest.mark.slow
async def test_both_generations_of_client_work_over_http(tmp_path):
    with GovernedMemory(tmp_path) as memory:
        secret = memory.admin(DANA).create_key(users=["jane"]).secret
    arguments = [*COMMAND, "mcp", "--memory", str(tmp_path), "--port", "0"]
    server = await asyncio.create_subprocess_exec(sys.executable, *arguments, stderr=asyncio.subprocess.PIPE)
    try:
        while not (
            found := re.search(r"http://127\.0\.0\.1:\d+", line := (await server.stderr.readline()).decode())
        ):
            assert line, "The server stopped."
        for mode, version in [("auto", "2026-07-28"), ("legacy", "2025-11-25")]:
            headers = {"Authorization": f"Bearer {secret}"}
            async with (
                httpx2.AsyncClient(headers=headers, timeout=120, trust_env=False) as http,
                Client(streamable_http_client(f"{found[0]}/mcp", http_client=http), mode=mode) as client,
            ):
                assert client.protocol_version == version
                await use_every_tool(client)
    finally:
        if server.returncode is None:
            server.terminate()
        await server.communicate()


@pytest.mark.slow
async def test_stdout_holds_only_the_protocol_and_stderr_no_text():
    messages = [
        {"text": FACT},
        {"id": 1, "method": "initialize", "params": HELLO},
        {"method": "notifications/initialized"},
        {"text": FACT},
        {"id": 2, "method": "tools/call", "params": {"name": "remember", "arguments": {"text": FACT}}},
    ]
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), asyncio.subprocess.PIPE)
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONUNBUFFERED"}
    server = await asyncio.create_subprocess_exec(
        sys.executable, "-c", NOISY_SERVER, cwd=ROOT, env=environment, **pipes
    )
    server.stdin.write("".join(json.dumps({"jsonrpc": "2.0", **each}) + "\n" for each in messages).encode())
    try:
        answers = [json.loads(await server.stdout.readline()) for _ in "12"]
    finally:
        rest, logged = await server.communicate(b"")
    assert answers[1]["result"]["structuredContent"]["status"] == "active"
    assert (rest, server.returncode) == (b"", 0)
    assert b"embedding" in logged and b"green tea" not in logged


@pytest.mark.slow
@pytest.mark.parametrize(("ending", "code"), [("unread", 0), ("unanswered", 0), ("Ctrl-C", -signal.SIGINT)])
def test_stdio_ends_quietly_when_its_client_dies_or_at_ctrl_c(ending, code):
    hello = json.dumps({"jsonrpc": "2.0", "id": 1, "method": "initialize", "params": HELLO}) + "\n"
    # Node gives its children sockets, which break in both ways.
    client, wire = socket.socketpair()
    with client, wire:
        server = subprocess.Popen(
            [sys.executable, *COMMAND, "mcp", "--memory", ":memory:", "--user", "jane"],
            stdin=wire,
            stdout=wire,
            stderr=subprocess.PIPE,
            # A test run in the background ignores it, and its children would too.
            preexec_fn=partial(signal.signal, signal.SIGINT, signal.SIG_DFL),
        )
        wire.close()
        client.sendall(hello.encode())
        if ending != "unanswered":
            assert client.recv(1) == b"{"
        server.send_signal(signal.SIGINT) if ending == "Ctrl-C" else client.close()
        try:
            assert (server.communicate(timeout=60)[1], server.returncode) == (b"", code)
        finally:
            server.kill()


def test_a_busy_port_is_named():
    with socket.create_server(("127.0.0.1", 0)) as taken:
        result = CliRunner().invoke(
            main, ["mcp", "--memory", ":memory:", "--port", str(taken.getsockname()[1])]
        )
    assert result.exit_code == 1 and "in use" in result.stderr and "--port" in result.stderr


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ([], "--user"),
        (["--http", "--user", "jane"], "Leave out --user"),
        (["--port", "0", "--source", "user"], "Leave out --source"),
        (["--http"], "no memory"),
    ],
)
def test_a_bad_launch_says_why_on_stderr_and_creates_nothing(tmp_path, options, cause):
    result = CliRunner().invoke(main, ["mcp", "--memory", str(tmp_path / "memory"), *options])
    assert result.exit_code and cause in result.stderr and not result.stdout
    assert not (tmp_path / "memory").exists()
