"""governed-memory over HTTP: a REST API, its client, and middleware for an app of your own."""

try:
    import fastapi as _fastapi  # noqa: F401
    import httpx as _httpx  # noqa: F401
    import jwt as _jwt  # noqa: F401
except ImportError as error:
    raise ImportError("fastapi_governed_memory needs its extra: install governed-memory[fastapi].") from error

from fastapi_governed_memory.app import create_app
from fastapi_governed_memory.client import Client, RemoteAdmin, RemoteConversation
from fastapi_governed_memory.middleware import ConversationMiddleware
from fastapi_governed_memory.oidc import OIDC

__all__ = ["OIDC", "Client", "ConversationMiddleware", "RemoteAdmin", "RemoteConversation", "create_app"]
