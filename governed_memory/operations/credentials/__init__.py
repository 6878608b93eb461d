"""From an API key or a token to a caller."""
