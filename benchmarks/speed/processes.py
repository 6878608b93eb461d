"""What only a new process can show: the time to its first answer, and its peak memory.

The clock starts before the contender is imported, so this module imports none.
"""

import json
import subprocess
import sys
import time
from pathlib import Path


def in_new_process(job, *arguments):
    command = [sys.executable, "-m", __name__, job, *map(str, arguments)]
    return json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout)


def bare_chroma(folder):
    start = time.perf_counter()
    import chromadb

    chromadb.PersistentClient(folder).get_collection("peer").query([[0.05] * 384], n_results=10)
    return {"first_answer": time.perf_counter() - start}


def large_space(folder):
    start = time.perf_counter()
    from governed_memory import GovernedMemory, Principal

    with GovernedMemory(folder, embedder=_Constant()) as memory:
        reader = Principal("large", purpose="billing")
        assert len(memory.conversation(reader).search("any words", 10)) == 10
        first_answer = time.perf_counter() - start
        memory.warm(reader)
    return {"first_answer": first_answer, "peak_gb": _peak_gb()}


def many_users(folder, users):
    from governed_memory import GovernedMemory, Principal

    with GovernedMemory(folder, embedder=_Constant()) as memory:
        for number in range(int(users)):
            assert len(memory.conversation(Principal(f"user{number}")).search("any words", 10)) == 10
    return {"peak_gb": _peak_gb()}


class _Constant:
    """Stands in for the corpus's embedder, whose table is neither contender's cost."""

    name = "Vectors"

    def __call__(self, texts):
        import numpy as np

        # What the corpus's embedder gives a text with none of its words, by which the memory recognises it.
        return [np.random.default_rng(2).standard_normal(384, np.float32) for _ in texts]


def _peak_gb():
    # Not getrusage, whose peak a child inherits from its parent.
    status = Path("/proc/self/status").read_text()
    return int(status.split("VmHWM:")[1].split()[0]) * 1024 / 1e9


if __name__ == "__main__":
    jobs = {job.__name__: job for job in (bare_chroma, large_space, many_users)}
    print(json.dumps(jobs[sys.argv[1]](*sys.argv[2:])))
