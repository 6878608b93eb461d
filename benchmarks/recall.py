"""Evidence recall on LoCoMo, through GovernedRetriever and langchain-chroma.

Usage: python benchmarks/recall.py LOCOMO_JSON
"""

import json
import re
import statistics
import sys
import tempfile
from datetime import UTC, datetime
from pathlib import Path

from harness import AsEmbeddings, switch_off_telemetry
from langchain_chroma import Chroma

from governed_memory import GovernedMemory, Principal
from governed_memory.index.embedders import resolve_embedder
from langchain_governed_memory import GovernedRetriever

# Category 5 has no answer in the conversation.
CATEGORIES = (1, 2, 3, 4)


def turns_of(sample):
    conversation = sample["conversation"]
    for session in filter(re.compile(r"session_\d+").fullmatch, conversation):
        at = datetime.strptime(conversation[f"{session}_date_time"], "%I:%M %p on %d %B, %Y").replace(
            tzinfo=UTC
        )
        for turn in conversation[session]:
            text = f"{turn['speaker']}: {turn['text']} {turn.get('blip_caption', '')}".strip()
            yield {"text": text, "at": at, "metadata": {"turn": turn["dia_id"]}}


def questions_of(sample):
    for question in sample["qa"]:
        evidence = set(re.findall(r"D\d+:\d+", " ".join(question["evidence"])))
        if question["category"] in CATEGORIES and evidence:
            yield question["question"], evidence


def retrievers_for(sample, memory, embeddings):
    turns, name = list(turns_of(sample)), sample["sample_id"]
    dated, undated = Principal(name), Principal(f"{name}, undated")
    memory.conversation(dated).write_many(turns, source="user")
    memory.conversation(undated).write_many([turn | {"at": None} for turn in turns], source="user")
    texts, metadatas = ([turn[field] for turn in turns] for field in ("text", "metadata"))
    chroma = Chroma.from_texts(texts, embeddings, metadatas, collection_name=name)
    return {
        "GovernedRetriever": GovernedRetriever(memory=memory, k=10, principal=dated),
        "GovernedRetriever, turns written without at=": GovernedRetriever(
            memory=memory, k=10, principal=undated
        ),
        "langchain-chroma": chroma.as_retriever(search_kwargs={"k": 10}),
    }


def main(path):
    switch_off_telemetry()
    embedder = resolve_embedder(None)
    embeddings = AsEmbeddings(lambda texts: embedder.documents(texts).tolist())
    recalls = {}
    with tempfile.TemporaryDirectory() as folder, GovernedMemory(folder) as memory:
        for sample in json.loads(Path(path).read_text(encoding="utf-8")):
            for name, retriever in retrievers_for(sample, memory, embeddings).items():
                for question, evidence in questions_of(sample):
                    found = [document.metadata["turn"] for document in retriever.invoke(question)]
                    shares = [len(evidence.intersection(found[:k])) / len(evidence) for k in (5, 10)]
                    recalls.setdefault(name, []).append(shares)
    for name, shares in recalls.items():
        at_5, at_10 = map(statistics.mean, zip(*shares, strict=True))
        print(f"{name:<46} recall@5 {at_5:.3f}   recall@10 {at_10:.3f}   ({len(shares)} questions)")


if __name__ == "__main__":
    main(sys.argv[1]) if len(sys.argv) == 2 else sys.exit(__doc__)
