"""The review console. It translates and never decides: each page is public calls, as the signed-in key."""

from fastapi_governed_memory.console.app import create_console

__all__ = ["create_console"]
