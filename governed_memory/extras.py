"""What to say when an optional dependency is missing."""


def needs_extra(what: str, extra: str) -> str:
    # By path, since the bare name could fetch someone else's package from an index.
    return f'{what} needs an extra. In a clone of governed-memory, run: pip install ".[{extra}]"'
