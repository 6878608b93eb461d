"""Start Phoenix on loopback, send it the demo, and print the address of the denied refund. Ctrl-C stops it.

The first run installs Phoenix (about 700 MB) in an environment of its own. Its traces are not kept.
"""

import json
import os
import shutil
import signal
import socket
import subprocess
import sys
import time
import venv
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryDirectory
from urllib.request import ProxyHandler, build_opener

import click

HERE = Path(__file__).resolve().parent
HOST = "127.0.0.1"
PROJECT = "governed-memory-demo"
DENIAL = "deny action.tainted"
PATIENCE_SECONDS = 600
PHOENIX_SETTINGS = {
    "PHOENIX_HOST": HOST,
    "PHOENIX_TELEMETRY_ENABLED": "false",
    "PHOENIX_ALLOW_EXTERNAL_RESOURCES": "false",
    "PHOENIX_DISABLE_AGENT_ASSISTANT": "true",
    "PHOENIX_ENABLE_MCP_SERVER": "false",
    "PHOENIX_ALLOWED_SANDBOX_PROVIDERS": "NONE",
}


@click.command(help=__doc__)
@click.option("--port", type=click.IntRange(1, 65535), default=6006, show_default=True)
@click.option(
    "--environment",
    type=click.Path(file_okay=False, resolve_path=True, path_type=Path),
    default=HERE / ".venv",
    help="Where Phoenix is installed. Default: .venv beside this script.",
)
def main(port: int, environment: Path) -> None:
    for ending in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(ending, signal.default_int_handler)
    require_extras()
    require_free(port)
    address = f"http://{HOST}:{port}"
    with suppress(KeyboardInterrupt), phoenix(installed(environment), port) as server:
        wait_for(lambda: fetch(f"{address}/healthz"), server)
        send_demo(address)
        denial = wait_for(lambda: find_denial(address), server)
        click.echo(f"The denied refund: {address}/redirects/spans/{denial}\nCtrl-C stops Phoenix.")
        server.wait()
        raise click.ClickException("Phoenix stopped.")


def require_extras() -> None:
    if not all(map(find_spec, ("langgraph", "opentelemetry.exporter.otlp.proto.http"))):
        raise click.ClickException('Install the extras first: pip install ".[langgraph,tracing]"')


def require_free(port: int) -> None:
    try:
        socket.create_server((HOST, port)).close()
    except OSError as error:
        reason = os.strerror(error.errno or 0)
        raise click.ClickException(
            f"Port {port} cannot be used ({reason}). Choose another with --port."
        ) from None


def installed(environment: Path) -> Path:
    """The environment's Python. The copy of the pins is made last, so a broken-off install is done again."""
    python, pins, done = (
        environment / "bin/python",
        HERE / "requirements.txt",
        environment / "phoenix-pins.txt",
    )
    if done.exists() and done.read_bytes() == pins.read_bytes():
        return python
    if environment == Path(sys.prefix).resolve():
        raise click.ClickException("Phoenix's pins would break this environment. Give it one of its own.")
    click.echo(f"Installing Phoenix in {environment} ...")
    venv.create(environment, symlinks=True)
    installer = ["uv", "pip"] if shutil.which("uv") else [sys.executable, "-m", "pip"]
    settings = os.environ | {"UV_PYTHON": str(python), "PIP_PYTHON": str(python)}
    if subprocess.run([*installer, "install", "--quiet", "-r", pins], env=settings).returncode:
        raise click.ClickException("Phoenix could not be installed.")
    shutil.copyfile(pins, done)
    return python


@contextmanager
def phoenix(python: Path, port: int) -> Iterator[subprocess.Popen[bytes]]:
    click.echo("Starting Phoenix ...")
    with TemporaryDirectory(prefix="phoenix-") as folder, Path(folder, "log").open("w+") as log:
        settings = PHOENIX_SETTINGS | {"PHOENIX_PORT": str(port), "PHOENIX_WORKING_DIR": folder}
        command = [python, HERE / "serve.py", "serve"]
        server = subprocess.Popen(command, env=inherited() | settings, cwd=folder, stdout=log, stderr=log)
        try:
            yield server
        except click.ClickException:
            if server.poll() is not None:
                log.seek(0)
                click.echo("".join(log.readlines()[-20:]), err=True)
            raise
        finally:
            # Its data is thrown away, so there is nothing for it to finish.
            server.kill()
            server.wait()


def inherited() -> dict[str, str]:
    """Settings meant for another Phoenix or collector could open a port, or use its database or its keys."""
    kept = {name: value for name, value in os.environ.items() if not name.startswith(("PHOENIX_", "OTEL_"))}
    return kept | {"no_proxy": ",".join(filter(None, [HOST, kept.get("no_proxy", kept.get("NO_PROXY"))]))}


def send_demo(address: str) -> None:
    click.echo("Running the demo ...")
    # The demo's people and their words are made up.
    settings = inherited() | {"OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT": "true"}
    command = [sys.executable, "-m", "governed_memory.cli", "demo", "--otlp", address]
    if subprocess.run(command, env=settings, stdout=subprocess.DEVNULL).returncode:
        raise click.ClickException("The demo failed.")


def find_denial(address: str) -> str | None:
    spans = json.loads(fetch(f"{address}/v1/projects/{PROJECT}/spans?limit=1000"))["data"]
    return next((span["context"]["span_id"] for span in spans if span["name"] == DENIAL), None)


def fetch(url: str) -> bytes:
    with build_opener(ProxyHandler({})).open(url, timeout=30) as response:
        return response.read()


def wait_for(answer: Callable[[], object], server: subprocess.Popen[bytes]) -> object:
    deadline = time.monotonic() + PATIENCE_SECONDS
    while server.poll() is None and time.monotonic() < deadline:
        with suppress(OSError):
            if found := answer():
                return found
        time.sleep(0.5)
    raise click.ClickException("Phoenix did not answer." if server.poll() is None else "Phoenix stopped.")


if __name__ == "__main__":
    main()
