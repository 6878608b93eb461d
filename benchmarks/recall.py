"""Evidence recall on LoCoMo, through GovernedRetriever and langchain-chroma.

Usage: python -m benchmarks.recall LOCOMO_JSON [CROSS_ENCODER]
"""

import json
import re
import statistics
import sys
import tempfile
import time
from collections import defaultdict
from datetime import UTC, datetime
from pathlib import Path

from langchain_chroma import Chroma

from benchmarks.harness import AsEmbeddings, switch_off_telemetry
from governed_memory import GovernedMemory, Principal
from governed_memory.index.embedders import resolve_embedder
from langchain_governed_memory import GovernedRetriever

# Category 5 has no answer in the conversation.
CATEGORIES = {1: "multi-hop", 2: "temporal", 3: "open domain", 4: "single-hop"}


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
            yield question["question"], evidence, CATEGORIES[question["category"]]


def retrievers_for(sample, memory, reranking, embeddings):
    turns, name = list(turns_of(sample)), sample["sample_id"]
    dated, undated = Principal(name), Principal(f"{name}, undated")
    memory.conversation(dated).write_many(turns, source="user")
    memory.conversation(undated).write_many([turn | {"at": None} for turn in turns], source="user")
    texts, metadatas = ([turn[field] for turn in turns] for field in ("text", "metadata"))
    chroma = Chroma.from_texts(texts, embeddings, metadatas, collection_name=name)
    reranked = reranking and GovernedRetriever(memory=reranking, k=10, principal=dated)
    return {
        **({"GovernedRetriever, reranked": reranked} if reranked else {}),
        "GovernedRetriever": GovernedRetriever(memory=memory, k=10, principal=dated),
        "GovernedRetriever, turns written without at=": GovernedRetriever(
            memory=memory, k=10, principal=undated
        ),
        "langchain-chroma": chroma.as_retriever(search_kwargs={"k": 10}),
    }


def measure(retriever, question, evidence):
    """Recall at 5 and at 10, and the CPU time in ms."""
    start = time.process_time()
    found = [document.metadata["turn"] for document in retriever.invoke(question)]
    spent = (time.process_time() - start) * 1000
    return *(len(evidence.intersection(found[:k])) / len(evidence) for k in (5, 10)), spent


def main(path, reranker=None):
    switch_off_telemetry()
    embedder = resolve_embedder(None)
    embeddings = AsEmbeddings(lambda texts: embedder.documents(texts).tolist())
    results = defaultdict(lambda: defaultdict(list))
    with (
        tempfile.TemporaryDirectory() as folder,
        GovernedMemory(folder) as memory,
        GovernedMemory(folder, reranker=reranker) as second,
    ):
        for sample in json.loads(Path(path).read_text(encoding="utf-8")):
            for name, retriever in retrievers_for(sample, memory, reranker and second, embeddings).items():
                for question, evidence, category in questions_of(sample):
                    row = measure(retriever, question, evidence)
                    for group in ("all", sample["sample_id"], category):
                        results[name][group].append(row)
    for name, groups in results.items():
        print(name)
        for group, rows in sorted(groups.items()):
            at_5, at_10, spent = zip(*rows, strict=True)
            print(
                f"  {group:<12} recall@5 {statistics.mean(at_5):.3f}   recall@10 {statistics.mean(at_10):.3f}"
                f"   median CPU {statistics.median(spent):,.0f} ms   ({len(rows)} questions)"
            )


if __name__ == "__main__":
    main(*sys.argv[1:]) if len(sys.argv) in (2, 3) else sys.exit(__doc__)
