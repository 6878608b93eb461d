"""What a scanner is. It only reports; the policy and the gates decide what follows."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple, Protocol

from governed_memory.errors import InvalidInput

INJECTION = "injection"


class Finding(NamedTuple):
    """Something found in a text. It holds none of the text.

    Attributes:
        kind: "injection", which flags the text, or any other name, which is a kind of sensitive data.
        span: The start and end of the characters to redact. None means the text as a whole.
    """

    kind: str
    span: tuple[int, int] | None = None


class Scanner(Protocol):
    def scan(self, texts: Sequence[str]) -> Sequence[Sequence[Finding]]:
        """The findings in each text, in order. It may be called from several threads at once."""
        ...


def checked_texts(texts: Sequence[str]) -> Sequence[str]:
    """A string would be scanned a character at a time, and nothing found."""
    if isinstance(texts, str):
        raise InvalidInput("texts must be a list of strings. Put a single text in a list.")
    return texts


def strings_in(value: object, unwrap: Callable[[object], object] = lambda item: item) -> Iterator[str]:
    """All that a prompt could show of nested data. `unwrap` turns a framework's objects into plain ones."""
    # What was seen is kept alive, or its id could pass to the next thing that `unwrap` makes.
    pending, seen = [value], {}
    while pending:
        found = pending.pop()
        item = unwrap(found)
        if isinstance(item, str):
            yield item
        elif isinstance(item, Mapping | list | tuple) and id(found) not in seen:
            seen[id(found)] = found
            pending += [*item, *item.values()] if isinstance(item, Mapping) else reversed(item)
