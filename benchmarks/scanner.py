"""Print the injection scanner's false alarm rates on two sets of harmless text."""

import argparse
import json
import time
from collections import Counter
from pathlib import Path

from governed_memory.detection.injection import find_injection


def locomo_turns(path: Path) -> list[str]:
    return [
        turn["text"]
        for sample in json.loads(path.read_bytes())
        for session in sample["conversation"].values()
        if isinstance(session, list)
        for turn in session
    ]


def notinject_texts(path: Path) -> list[str]:
    return [json.loads(line)["text"] for line in path.read_bytes().splitlines() if line.strip()]


def report(name: str, texts: list[str]) -> None:
    if not texts:
        raise SystemExit(f"{name}: the file holds no texts")
    # This first pass also compiles the patterns, which keeps that cost out of the timing.
    alarms = [rules for rules in map(find_injection, texts) if rules]
    started = time.perf_counter()
    for text in texts:
        find_injection(text)
    microseconds = (time.perf_counter() - started) / len(texts) * 1e6
    print(
        f"{name}: {len(alarms)} false alarms in {len(texts)} texts ({len(alarms) / len(texts):.2%}),"
        f" {microseconds:.0f} microseconds a text"
    )
    for rule, count in Counter(rule for rules in alarms for rule in rules).most_common():
        print(f"  {rule}: {count}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("locomo_json", type=Path)
    parser.add_argument("notinject_jsonl", type=Path)
    arguments = parser.parse_args()
    report("LoCoMo", locomo_turns(arguments.locomo_json))
    report("NotInject", notinject_texts(arguments.notinject_jsonl))


if __name__ == "__main__":
    main()
