"""Importing LangGraph's own stores and savers."""
