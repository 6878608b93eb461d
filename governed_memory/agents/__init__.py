"""The tool guard that all frameworks share. Adapters reach it through `governed_memory.adapting`."""
