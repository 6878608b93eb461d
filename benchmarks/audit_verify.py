"""Peak memory of `audit verify` on an export of a million events, beside one of a tenth as many.

python benchmarks/audit_verify.py [EVENTS]

The events are a real search's, signed again at each place in the chain. A million take about 1 GB of disk.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from collections import deque
from collections.abc import Iterator
from pathlib import Path

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from governed_memory import GovernedMemory, Principal
from governed_memory.engine.audit_files import FORMAT, signed, write_export
from governed_memory.kernel.chain import Head, Link, extend

TENANT = "default"
# On Linux a child's peak starts at its parent's, so a parent that has loaded nothing measures it.
MEASURE = (
    "import resource, subprocess, sys; subprocess.run(sys.argv[1:], check=True); "
    "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"
)
RSS_UNIT = 1 if sys.platform == "darwin" else 1024


def search_event() -> dict[str, object]:
    with GovernedMemory(":memory:", embedder=lambda texts: [[1.0, len(text)] for text in texts]) as memory:
        chat = memory.conversation(Principal("jane", agent="support-bot", purpose="support"))
        chat.write_many([f"Note {number}" for number in range(5)], source="user")
        chat.search("note")
        return memory.admin(Principal("dana", roles=["auditor"])).events(last=1)[0].body


def export(path: Path, key: Ed25519PrivateKey, event: dict[str, object], size: int) -> None:
    def links() -> Iterator[Link]:
        head = Head()
        for _ in range(size):
            link = extend(key, TENANT, head, event)
            head = link.head
            yield link

    # The file begins with its last event's hash, and signatures are deterministic.
    end = deque(links(), maxlen=1)[0].head
    head = {"format": FORMAT, "tenant": TENANT, **end._asdict(), "time": event["time"]}
    write_export(path, signed(key, "head", head), None, links())


def peak_of_verifying(path: Path, public_key: str, size: int) -> float:
    command = [sys.executable, "-m", "governed_memory.cli", "audit", "verify", os.fspath(path), "--json"]
    start = time.perf_counter()
    output = subprocess.check_output([sys.executable, "-c", MEASURE, *command, "--public-key", public_key])
    seconds = time.perf_counter() - start
    result, peak = output.rsplit(maxsplit=1)
    if json.loads(result)["events"] != size:
        raise SystemExit(f"Not every event was verified: {result!r}")
    megabytes, on_disk = int(peak) * RSS_UNIT / 1e6, path.stat().st_size / 1e6
    print(f"{size:>9,} events  file {on_disk:6.0f} MB  peak {megabytes:6.1f} MB  {seconds:6.1f} s")
    return megabytes


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("events", nargs="?", type=int, default=1_000_000)
    events = parser.parse_args().events
    if events < 10:
        parser.error("events must be 10 or more")
    key, event, peaks = Ed25519PrivateKey.generate(), search_event(), []
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "chain.jsonl")
        for size in (events // 10, events):
            export(path, key, event, size)
            peaks.append(peak_of_verifying(path, key.public_key().public_bytes_raw().hex(), size))
    print(f"Ten times the events took {peaks[1] / peaks[0]:.2f} times the memory.")


if __name__ == "__main__":
    main()
