"""Scanners that look at text before it is stored."""
