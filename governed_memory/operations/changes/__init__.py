"""Writes, deletes and purges, and the versions and holds that they make."""
