"""A count of tokens that needs no tokenizer, and errs high."""

import re

_PIECE = re.compile(rb" ?[a-z]{1,3}| ?[A-Z]|.", re.DOTALL)


def estimate_tokens(text: str) -> int:
    """One for up to three small ASCII letters, and one for every other byte. A word's space is free."""
    return _PIECE.subn(b"", text.encode())[1]
