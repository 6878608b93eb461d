"""A governed memory as an MCP server, over stdio or streamable HTTP."""

try:
    import mcp  # noqa: F401
except ModuleNotFoundError as error:
    raise ModuleNotFoundError(
        'This adapter needs an extra. In a clone of governed-memory, run: pip install ".[mcp]"'
    ) from error

from mcp_governed_memory.server import create_app, create_server, run_stdio

__all__ = ["create_app", "create_server", "run_stdio"]
