import os
import subprocess
import sys

from governed_memory.index.embedders import resolve_embedder


def run(script):
    # Without the test suite's own switches, so that the package's defaults are what is seen.
    environment = {name: value for name, value in os.environ.items() if "TELEMETRY" not in name}
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, env=environment)
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_importing_loads_no_framework_model_or_chroma():
    loaded = run("import sys, governed_memory; print(*sys.modules)").split()
    heavy = ("lang", "llama", "mem0", "fastapi", "mcp", "torch", "sentence_", "onnx", "chroma", "hugging")
    assert "governed_memory" in loaded
    assert [name for name in loaded if name.startswith((*heavy, "httpx"))] == []


def test_with_the_model_cached_nothing_reaches_for_the_network():
    resolve_embedder(None).query("fills the cache")
    script = """
import sys
attempts = []

def refuse(event, arguments):
    if event in ("socket.connect", "socket.getaddrinfo", "socket.gethostbyname", "socket.sendto"):
        attempts.append(event)
        raise OSError("no network")

sys.addaudithook(refuse)
from governed_memory import GovernedMemory, Principal

with GovernedMemory(":memory:", exact_below=0) as memory:
    chat = memory.conversation(Principal("jane"))
    chat.write("tea")
    memory.warm(chat.principal)
    print(chat.search("a drink")[0].record.text, "chromadb" in sys.modules, attempts)
"""
    assert run(script) == "tea True []\n"
