"""The list of what is promised. Run this module to add what is new to it; it never removes anything."""

import re
import sys
from pathlib import Path

from integrations_tests.public_api.surface import surface

LIST = Path(__file__).with_name("promised.txt")
RESULTS = (" has", " is", " gives")


def promised():
    lines = (line.partition(" |") for line in LIST.read_text(encoding="utf-8").splitlines())
    return {name: parts.split() for name, _, parts in lines}


def breaks(before, now):
    """What a program that was written against `before` would trip over."""
    for name, parts in before.items():
        if name not in now:
            yield f"{name} is gone"
            continue
        old, new = by_name(parts), by_name(now[name])
        for part, (position, default) in old.items():
            if part not in new:
                yield f"{name} lost {part}"
            elif position not in (None, new[part][0]):
                yield f"{name} moved {part}"
            elif default not in (None, new[part][1]):
                yield f"{name} changed the default of {part}"
        if not name.endswith(RESULTS):
            yield from (f"{name} now requires {part}" for part in new.keys() - old if new[part][1] is None)


def by_name(parts):
    matches = (re.fullmatch(r"(?:(\d+):)?([^=]+)(?:=(.*))?", part) for part in parts)
    return {match[2]: (match[1], match[3]) for match in matches}


if __name__ == "__main__":
    now = surface()
    if broken := list(breaks(promised(), now)):
        sys.exit("\n".join(["These are promised, so put them back:", *broken]))
    lines = (" ".join([name, "|", *parts]) for name, parts in now.items())
    LIST.write_text("".join(f"{line}\n" for line in lines), encoding="utf-8")
