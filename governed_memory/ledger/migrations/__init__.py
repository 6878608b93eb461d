"""Alembic's scripts. A revision's id is the format's number, and a released one is never edited."""
