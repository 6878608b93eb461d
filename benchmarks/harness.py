"""What the benchmarks share."""

import os
import time
from collections.abc import Callable, Sequence

from langchain_core.embeddings import Embeddings


def switch_off_telemetry() -> None:
    os.environ.update(
        ANONYMIZED_TELEMETRY="False",
        HF_HUB_DISABLE_TELEMETRY="1",
        LANGSMITH_TRACING="false",
        MEM0_TELEMETRY="False",
    )


class AsEmbeddings(Embeddings):
    """Gives every contender the same vectors."""

    def __init__(self, embed: Callable[[list[str]], Sequence[Sequence[float]]]) -> None:
        self._embed = embed

    def embed_documents(self, texts: list[str]) -> list[list[float]]:
        return list(self._embed(texts))

    def embed_query(self, text: str) -> list[float]:
        return self._embed([text])[0]


def race(
    contenders: dict[str, Callable[[int], object]],
    rounds: int,
    block: int = 10,
    before: dict[str, Callable[[int], object]] | None = None,
) -> dict[str, list[float]]:
    """Each contender's times, in ms. They take turns, so that the machine's drift hits all alike.

    `before` has, for some of them, a step that comes ahead of each call and is not timed.
    """
    samples: dict[str, list[float]] = {name: [] for name in contenders}
    for first in range(0, rounds, block):
        for name, run in contenders.items():
            for number in range(first, min(first + block, rounds)):
                if before and name in before:
                    before[name](number)
                start = time.perf_counter()
                run(number)
                samples[name].append((time.perf_counter() - start) * 1000)
    return samples
