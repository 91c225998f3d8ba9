"""The usual way to build retrieval, which retrieval.py runs beside ofa's, on the exporter's Python.

retrieval_baseline.py PACKAGES EMBEDDER index STORE CORPUS [VECTORS.npy [CHUNKS]]
retrieval_baseline.py PACKAGES EMBEDDER search STORE <questions.jsonl

With VECTORS, nothing is embedded: those stand in, so that a large store can be had in minutes.
"""

import json
import sys
import time
from collections import Counter
from pathlib import Path

sys.path.append(sys.argv.pop(1))  # for Chroma and rank-bm25

import chromadb
import numpy as np
from rank_bm25 import BM25Okapi
from sentence_transformers import SentenceTransformer

SIZE, OVERLAP, TOP = 2000, 200, 15


def index(model, store, corpus, stand_ins=None, limit=None):
    texts = [path.read_text(errors="replace") for path in sorted(Path(corpus).rglob("*")) if path.is_file()]
    chunks = [text[start : start + SIZE] for text in texts for start in range(0, len(text), SIZE - OVERLAP)]
    chunks = chunks[: limit and int(limit)]
    if stand_ins:
        vectors = np.load(stand_ins)[: len(chunks)]
    else:
        vectors = model.encode([f"passage: {chunk}" for chunk in chunks], batch_size=256)
    for start in range(0, len(chunks), 5000):
        batch = slice(start, start + 5000)
        store.add(list(map(str, range(len(chunks))[batch])), vectors[batch], documents=chunks[batch])
    print(len(chunks))


def search(model, store):
    everything = store.get()
    texts = dict(zip(everything["ids"], everything["documents"], strict=True))
    bm25 = BM25Okapi([text.lower().split() for text in texts.values()])
    for line in sys.stdin:
        question, started = json.loads(line)["question"], time.perf_counter()
        dense = store.query(model.encode([f"query: {question}"]), n_results=TOP)["ids"][0]
        lexical = [everything["ids"][n] for n in np.argsort(-bm25.get_scores(question.lower().split()))[:TOP]]
        fused = Counter()
        for ranking in (dense, lexical):
            fused.update({key: 1 / (60 + rank) for rank, key in enumerate(ranking)})
        context = "\n\n".join(texts[key] for key, _ in fused.most_common(TOP))
        print(json.dumps({"context": context, "ms": (time.perf_counter() - started) * 1000}), flush=True)


if __name__ == "__main__":
    embedder, action, folder, *rest = sys.argv[1:]
    client = chromadb.PersistentClient(folder, chromadb.config.Settings(anonymized_telemetry=False))
    collection = client.get_or_create_collection("docs", embedding_function=None)
    {"index": index, "search": search}[action](SentenceTransformer(embedder, device="cpu"), collection, *rest)
