"""`import`: files and other stores."""

from governed_memory.cli.importing.command import import_files

__all__ = ["import_files"]
