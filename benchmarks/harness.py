"""What the benchmarks share."""

import os
import statistics
import time
from collections.abc import Callable, Sequence

from langchain_core.embeddings import Embeddings


def switch_off_telemetry() -> None:
    os.environ.update(ANONYMIZED_TELEMETRY="False", HF_HUB_DISABLE_TELEMETRY="1", LANGSMITH_TRACING="false")


class AsEmbeddings(Embeddings):
    """Gives every contender the same vectors."""

    def __init__(self, embed: Callable[[list[str]], Sequence[Sequence[float]]]) -> None:
        self._embed = embed

    def embed_documents(self, texts: list[str]) -> list[list[float]]:
        return list(self._embed(texts))

    def embed_query(self, text: str) -> list[float]:
        return self._embed([text])[0]


def race(contenders: dict[str, Callable[[int], object]], rounds: int, block: int = 10) -> dict[str, float]:
    """Print p50 and p95, and return each p50. They take turns, so that the machine's drift hits all alike."""
    samples: dict[str, list[float]] = {name: [] for name in contenders}
    for first in range(0, rounds, block):
        for name, run in contenders.items():
            for number in range(first, first + block):
                start = time.perf_counter()
                run(number)
                samples[name].append((time.perf_counter() - start) * 1000)
    for name, times in samples.items():
        p95 = statistics.quantiles(times, n=20)[-1]
        print(f"{name:<44} p50 {statistics.median(times):7.2f} ms   p95 {p95:7.2f} ms")
    return {name: statistics.median(times) for name, times in samples.items()}
