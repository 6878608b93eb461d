"""The strings inside a framework's object, for the scanners."""

from collections.abc import Callable, Iterator, Mapping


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
