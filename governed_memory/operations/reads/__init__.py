"""Searches, listings and look-ups. The index proposes, and the read gate decides."""
