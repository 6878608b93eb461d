"""Rebuild the shipped weights from governed_memory/detection/examples/."""

import argparse
from pathlib import Path

from governed_memory.detection.classifier import SHIPPED
from governed_memory.detection.training import fit, shipped_examples


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, default=SHIPPED)
    out = parser.parse_args().out
    examples = shipped_examples()
    weights = fit(examples)
    with out.open("wb") as file:
        weights.save(file)
    print(f"Wrote {out} ({out.stat().st_size:,} bytes) from {len(examples):,} examples.")


if __name__ == "__main__":
    main()
