"""Poisoning scenarios and ordinary workflows, on stock and on governed memory. See docs/threat-model.md."""
