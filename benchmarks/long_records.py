"""Whether a fact at the end of a long record is found when it is asked for in other words.

Usage: python -m benchmarks.long_records [WORDS ...]

The facts and questions are model-written. The prose before each is from Python's own language reference. The
ten records compete with each other, with 20 short notes, and with 10 records of that prose alone.
"""

import sys
from pydoc_data.topics import topics

from benchmarks.context_floor import FACTS as NOTES
from governed_memory import GovernedMemory, Principal
from governed_memory.index.embedders import resolve_embedder

FACTS = {
    "The spare key is under the blue flowerpot by the shed.": "how can I get into the house if locked out",
    "Grandmother's funeral will be held on Friday at noon.": "when is the burial",
    "The boiler must be serviced before November.": "heating maintenance deadline",
    "Our landlord raised the rent to 1,400 a month.": "how much does the flat cost now",
    "The surgeon said to avoid lifting for six weeks.": "recovery advice after the operation",
    "We sold the sailing boat to a dentist from Bergen.": "who bought the yacht",
    "The wedding cake will be lemon with raspberry icing.": "dessert flavour at the marriage reception",
    "The tomatoes died because of a late frost.": "what killed the vegetables in the garden",
    "A burglar took two laptops from the office.": "were any computers stolen",
    "My passport runs out in August.": "when does my travel document expire",
}
WORDS = " ".join(topics.values()).split()


def prose(number, length):
    start = number * 1_000
    return " ".join(WORDS[start : start + length]).rstrip(".") + "." if length else ""


def remembering(embedder):
    """The records share most of their prose, so each passage is embedded once."""
    known = {}

    def embed(texts):
        if new := [text for text in dict.fromkeys(texts) if text not in known]:
            known.update(zip(new, embedder.documents(new), strict=True))
        return [known[text] for text in texts]

    return embed


def measure(memory, length, embed=None):
    """How many facts are in the top 5, and in `context()`. With `embed`, each record has one vector."""
    chat = memory.conversation(Principal(f"{length} {bool(embed)}"))
    texts = [f"{prose(number, length)} {fact}".strip() for number, fact in enumerate(FACTS)]
    texts += [*NOTES, *(prose(10 + number, max(length, 20)) for number in range(10))]
    vectors = embed(texts) if embed else [None] * len(texts)
    chat.write_many(
        {"text": text, "key": str(number), "vector": vectors[number]} for number, text in enumerate(texts)
    )
    found = sum(any(fact in hit.record.text for hit in chat.search(asked)) for fact, asked in FACTS.items())
    return found, sum(fact in chat.context(asked) for fact, asked in FACTS.items())


def main(lengths):
    embed = remembering(resolve_embedder(None))
    print("| Words before the fact | In the top 5 | In `context()` | In the top 5, with one vector |")
    with GovernedMemory(":memory:", embedder=embed, scanners=[]) as memory:
        for length in lengths:
            found, quoted = measure(memory, length)
            print(f"| {length:,} | {found} | {quoted} | {measure(memory, length, embed)[0]} |", flush=True)


if __name__ == "__main__":
    main([*map(int, sys.argv[1:])] or [0, 50, 100, 300, 2_000, 20_000])
