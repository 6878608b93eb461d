"""Hybrid search. Everything here can be rebuilt from the ledger."""
