"""Checking the chain, and the signed documents that let an outsider check it."""
