"""Run from the repository's root: python -m benchmarks.speed"""

import argparse
import logging
import tempfile
from importlib import import_module
from pathlib import Path

from benchmarks.harness import switch_off_telemetry
from benchmarks.speed import corpus, rows

PARTS = ("many_users", "large_space", "links", "writes", "agent_turn", "http", "growth")


def main():
    parser = argparse.ArgumentParser(description="Time governed-memory beside the ungoverned stores.")
    parser.add_argument("--only", nargs="+", choices=PARTS, default=PARTS)
    parser.add_argument("--scale", type=int, default=100_000, help="records; growth uses ten times as many")
    parser.add_argument("--folder", type=Path, help="keep the filled stores here, for the next run")
    parser.add_argument("--build", action="store_true", help="only fill them")
    parser.add_argument("--chart", type=Path, help="draw the comparisons with peers to this image")
    options = parser.parse_args()
    switch_off_telemetry()
    logging.getLogger("mem0").setLevel(logging.ERROR)
    vectors, charted = corpus.Vectors(), []
    with tempfile.TemporaryDirectory() as scratch:
        root = options.folder or Path(scratch)
        root.mkdir(parents=True, exist_ok=True)
        parts = {name: import_module(f"benchmarks.speed.{name}") for name in options.only}
        for part in parts.values():
            part.build(root, options.scale, vectors)
        if options.build:
            return
        print(rows.HEADER)
        for name, part in parts.items():
            for row in part.run(root, options.scale, vectors):
                print(row, flush=True)
                if (
                    isinstance(row, rows.Row)
                    and name not in ("growth", "links")
                    and row.peer != "chat.search"
                    and row.work != "The same, in part"
                ):
                    charted.append(row)
    if options.chart:
        rows.draw(charted, options.chart)


if __name__ == "__main__":
    main()
