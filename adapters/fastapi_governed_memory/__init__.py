"""governed-memory over HTTP: a REST API, its client, and middleware for an app of your own."""

try:
    import fastapi as _fastapi  # noqa: F401
    import jinja2 as _jinja2  # noqa: F401
    import jwt as _jwt  # noqa: F401
    import python_multipart as _python_multipart  # noqa: F401
    import tomli_w as _tomli_w  # noqa: F401
except ModuleNotFoundError as error:
    raise ModuleNotFoundError(
        'This adapter needs an extra. In a clone of governed-memory, run: pip install ".[fastapi]"'
    ) from error

from fastapi_governed_memory.app import create_app
from fastapi_governed_memory.client import Client, RemoteAdmin, RemoteConversation
from fastapi_governed_memory.console.app import create_console
from fastapi_governed_memory.middleware import ConversationMiddleware
from fastapi_governed_memory.oidc import OIDC

__all__ = [
    "OIDC",
    "Client",
    "ConversationMiddleware",
    "RemoteAdmin",
    "RemoteConversation",
    "create_app",
    "create_console",
]
