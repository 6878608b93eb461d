"""The only source of truth: encrypted rows and the audit chain, in SQLite or PostgreSQL."""
