import socket
import threading
from contextlib import ExitStack

import pytest
import uvicorn
from fastapi.testclient import TestClient

from fastapi_governed_memory import Client, create_app


@pytest.fixture
def http(memory):
    with TestClient(create_app(memory, console=False)) as client:
        yield client


@pytest.fixture
def bearer(admin):
    """Makes a key, and gives the header that sends it."""
    return lambda **grants: {"Authorization": f"Bearer {admin.create_key(**grants).secret}"}


@pytest.fixture
def connect(http, admin):
    """Makes a key, and gives a client that holds it."""
    return lambda **grants: Client(str(http.base_url), admin.create_key(**grants).secret, http=http)


@pytest.fixture
def serve():
    """Serves an app on loopback until the test ends, and gives its URL."""
    with ExitStack() as stack:

        def start(app, **options):
            listener = stack.enter_context(socket.create_server(("127.0.0.1", 0)))
            listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            server = uvicorn.Server(uvicorn.Config(app, log_config=None, **options))
            thread = threading.Thread(target=server.run, args=([listener],))
            url = f"http://127.0.0.1:{listener.getsockname()[1]}"
            thread.start()
            stack.callback(thread.join)
            stack.callback(setattr, server, "should_exit", True)
            return url

        yield start
