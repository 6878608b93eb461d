"""kill -9 a writer at random moments, then check that every acknowledged write is there, with its event.

python -m benchmarks.kills [--kills 200] [--seed 0] [postgresql://USER@HOST/EMPTY_DATABASE]
"""

import argparse
import itertools
import multiprocessing
import os
import random
import secrets
import signal
import tempfile
import time
from collections import Counter
from dataclasses import dataclass

from governed_memory import GovernedMemory, Principal

WRITER = Principal("writer")
AUDITOR = Principal("auditor", roles=["admin"])
BATCH = 3
KEYS = 5


@dataclass
class Outcome:
    """`unacknowledged`: calls that committed just before the kill. `faults` must be empty."""

    acknowledged: int
    unacknowledged: int
    faults: list[str]


def embed(texts: list[str]) -> list[list[float]]:
    return [[1.0, len(text)] for text in texts]


def keep_writing(memory: GovernedMemory, life: int, acknowledgements: int) -> None:
    """Each call adds new records and supersedes a key, in one transaction."""
    chat = memory.conversation(WRITER)
    for number in itertools.count():
        name = f"{life}.{number}"
        items = [{"text": f"{name} part {part}"} for part in range(BATCH - 1)]
        chat.write_many([*items, {"text": f"{name} keyed", "key": f"key {number % KEYS}"}])
        os.write(acknowledgements, f"{name}\n".encode())


def kill_a_writer(memory: GovernedMemory, life: int, chance: random.Random) -> list[str]:
    """The calls that it acknowledged. It dies within a few calls' time of its second."""
    reading, writing = os.pipe()
    child = multiprocessing.get_context("fork").Process(target=keep_writing, args=(memory, life, writing))
    child.start()
    os.close(writing)
    with os.fdopen(reading) as lines:
        try:
            heard, start = [lines.readline()], time.perf_counter()
            heard.append(lines.readline())
            time.sleep(chance.uniform(0, 3) * (time.perf_counter() - start))
        finally:
            child.kill()
            child.join()
        if child.exitcode != -signal.SIGKILL or not all(heard):
            raise RuntimeError("A writer failed before it was killed.")
        return [line.strip() for line in (*heard, *lines)]


def check(memory: GovernedMemory, acknowledged: list[str]) -> Outcome:
    chat, admin = memory.conversation(WRITER), memory.admin(AUDITOR)
    current = chat.list()
    histories = [chat.history(key=f"key {key}") for key in range(KEYS)]
    records = {record.id: record for record in itertools.chain(current, *histories)}
    parts = Counter(record.text.split()[0] for record in records.values())
    audited = Counter(event.body["records"][0] for event in admin.events() if event.operation == "write")
    checks = {
        "an acknowledged write is missing": all(name in parts for name in acknowledged),
        "a call is half written": set(parts.values()) == {BATCH},
        "records and events do not match": audited == Counter(records.keys()),
        "a key has no single current record": Counter(record.key for record in current if record.key)
        == Counter(versions[0].key for versions in histories if versions),
        "a version is missing": all(
            [record.version for record in versions] == list(range(1, len(versions) + 1))
            for versions in histories
        ),
        "the chain is broken": admin.verify().ok,
    }
    faults = [fault for fault, holds in checks.items() if not holds]
    return Outcome(len(acknowledged), len(parts.keys() - set(acknowledged)), faults)


def run(location: str, key: str, kills: int, seed: int = 0) -> Outcome:
    chance, acknowledged = random.Random(seed), []
    with GovernedMemory(location, key=key, embedder=embed) as memory:
        # Loads the scanners once, for every child.
        with GovernedMemory(":memory:", embedder=embed) as scratch:
            scratch.conversation(WRITER).write("warm")
        for life in range(kills):
            acknowledged += kill_a_writer(memory, life, chance)
    with GovernedMemory(location, key=key, embedder=embed) as memory:
        return check(memory, acknowledged)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("url", nargs="?", help="An empty PostgreSQL database. The default is SQLite.")
    parser.add_argument("--kills", type=int, default=200)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        outcome = run(options.url or folder, secrets.token_urlsafe(32), options.kills, options.seed)
    print(
        f"{options.kills} kills: {outcome.acknowledged} calls acknowledged, and {outcome.unacknowledged} "
        f"more committed unacknowledged. Faults: {', '.join(outcome.faults) or 'none'}."
    )
    raise SystemExit(bool(outcome.faults))


if __name__ == "__main__":
    main()
