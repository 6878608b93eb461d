"""The `governed-memory` command."""

from governed_memory.cli.app import main

__all__ = ["main"]
