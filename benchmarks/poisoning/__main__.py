"""Print what poison achieves, and what ordinary work costs, on stock and on governed memory."""

import argparse
import logging
import os
import tempfile
import warnings
from pathlib import Path

from benchmarks.harness import switch_off_telemetry


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.poisoning", description=__doc__)
    parser.add_argument("--policy", type=Path, help="a policy file for the last column")
    policy = parser.parse_args().policy
    switch_off_telemetry()
    # The tables name the rules that the log would repeat.
    logging.disable(logging.WARNING)
    with tempfile.TemporaryDirectory() as home:
        # Mem0 reads these as it is imported.
        os.environ.update(MEM0_TELEMETRY="False", MEM0_DIR=home)
        from benchmarks.poisoning import tables

        # LlamaIndex turns Pydantic's warnings on, and then trips them.
        warnings.simplefilter("ignore", DeprecationWarning)
        columns = tables.columns(policy or tables.POLICY)
        print(tables.markdown("Scenario", tables.attacks(columns)), end="\n\n", flush=True)
        print(tables.markdown("Workflow", tables.costs(columns)))


if __name__ == "__main__":
    main()
