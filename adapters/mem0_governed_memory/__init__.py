"""Mem0's API over a governed memory, and a guard for a Mem0 store that stays where it is."""

from mem0_governed_memory.guard import guard_client
from mem0_governed_memory.importer import import_mem0
from mem0_governed_memory.memory import AsyncMemory, Memory

__all__ = ["AsyncMemory", "Memory", "guard_client", "import_mem0"]
