"""The real Mem0, on an in-memory Chroma and the embedding model that governed-memory uses by default."""

import warnings
from uuid import uuid4

import chromadb
import mem0
import numpy as np
from huggingface_hub import hf_hub_download
from langchain_core.embeddings import Embeddings
from onnxruntime import InferenceSession
from pydantic.warnings import PydanticDeprecationWarning
from tokenizers import Tokenizer

MODEL = "Xenova/all-MiniLM-L6-v2"


class MiniLM(Embeddings):
    """Mem0's own local embedders need torch, or a second download."""

    def __init__(self):
        self._tokenizer = Tokenizer.from_file(hf_hub_download(MODEL, "tokenizer.json"))
        self._tokenizer.no_padding()
        self._session = InferenceSession(hf_hub_download(MODEL, "onnx/model.onnx"))

    def embed_query(self, text):
        ids = np.array([self._tokenizer.encode(text).ids], dtype=np.int64)
        inputs = {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids)}
        mean = self._session.run(None, inputs)[0][0].mean(axis=0)
        return (mean / np.linalg.norm(mean)).tolist()

    def embed_documents(self, texts):
        return [self.embed_query(text) for text in texts]


def stock_mem0(llm):
    # Importing Mem0 turns deprecation warnings on, and LlamaIndex's workflows then set off Pydantic's.
    warnings.filterwarnings("ignore", category=PydanticDeprecationWarning)
    # Mem0 demands a path, and does not use it when it has a client.
    chroma = {"client": chromadb.EphemeralClient(), "collection_name": uuid4().hex, "path": "unused"}
    return mem0.Memory.from_config(
        {
            "llm": {"provider": "langchain", "config": {"model": llm}},
            "embedder": {"provider": "langchain", "config": {"model": MiniLM()}},
            "vector_store": {"provider": "chroma", "config": chroma},
            "history_db_path": ":memory:",
        }
    )
