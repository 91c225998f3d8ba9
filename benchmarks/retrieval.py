"""ofa's retrieval beside the baseline."""

import argparse
import json
import os
import shutil
import sys
import tempfile
from pathlib import Path

import numpy as np
from retrieval_sides import BUILD, EMBEDDER, Baseline, Ofa

from ofa.common.errors import KnowledgeError
from ofa.host.evaluation.retrieval import holds_evidence
from ofa.knowledge.index.embedder import Embedder
from ofa.knowledge.index.embedding_text import embedding_text
from ofa.knowledge.index.generations import work_folder
from ofa.knowledge.index.vectors import KnownVectors
from ofa.knowledge.ingest.chunking import passages
from ofa.knowledge.ingest.readers import read_document

QUESTIONS = Path(__file__).with_name("retrieval_questions")
LIBRARY = BUILD / "cache/python/lib/python3.12"
MODULES = """
argparse calendar concurrent/futures/* configparser contextlib csv dataclasses difflib fnmatch fractions
functools graphlib heapq json/* logging/* queue random shlex shutil statistics subprocess tarfile tempfile
textwrap urllib/parse uuid
"""
ALL_RUNS = ("baked", "quality", "unchanged", "scale --passages 11000", "scale", "scale --passages 300000 --alone")


def load_questions(path):
    return [json.loads(line) for line in path.read_text().splitlines() if line.strip()]


def copy(source, target):
    target.parent.mkdir(parents=True, exist_ok=True)
    shutil.copyfile(source, target)


def python_corpus(folder):
    for path in (path for module in MODULES.split() for path in LIBRARY.glob(f"{module}.py")):
        copy(path, folder / path.relative_to(LIBRARY))
    return folder


def answered(questions, run, limit=None):
    found = [
        holds_evidence(answer["context"][:limit], question["evidence"])
        for question, answer in zip(questions, run.answers(), strict=True)
    ]
    return f"{np.mean(found):.0%}"


def compare(what, ours, theirs):
    speed, memory = theirs.seconds / ours.seconds, theirs.megabytes / ours.megabytes
    print(f"{what}: ofa {ours}; baseline {theirs}; {speed:.1f}x faster, 1/{memory:.1f} of the memory")


def latencies(run):
    return np.percentile([answer["ms"] for answer in run.answers()], [50, 95])


def compare_queries(ours, theirs):
    for what, own, other in zip(("median", "95th percentile"), latencies(ours), latencies(theirs), strict=True):
        print(f"query, {what}: ofa {own:.1f} ms; baseline {other:.1f} ms; {other / own:.1f}x faster")


def first_result(side, questions):
    return sorted(side.search(questions[:1]) for _ in range(3))[1]


def baked(_, work):
    questions, ofa = load_questions(QUESTIONS / "slurm.jsonl"), Ofa(work, work)
    shares = [answered(questions, ofa.search(questions, budget, "hpc_docs")) for budget in (2000, 6000, 30_000)]
    print(f"answered, of {len(questions)}, in 2,000, 6,000 and 30,000 characters: {', '.join(shares)}")


def quality(arguments, work):
    if bool(arguments.corpus) != bool(arguments.questions):
        raise SystemExit("--corpus and --questions go together.")
    corpus = arguments.corpus.resolve() if arguments.corpus else python_corpus(work / "docs")
    questions = load_questions(arguments.questions or QUESTIONS / "python.jsonl")
    ofa, baseline = Ofa(work, corpus), Baseline(work / "baseline", corpus)
    is_first_run, indexing = not ofa.store.exists(), ofa.index()
    ours = ofa.search(questions)
    print(f"answered, of {len(questions)}, in 2,000 and 6,000 characters:")
    print(f"  ofa {answered(questions, ofa.search(questions, 2000))}, {answered(questions, ours)}")
    if arguments.alone:
        return
    their_indexing = baseline.index() if not (work / "baseline").exists() else None
    theirs = baseline.search(questions)
    cut = ", ".join(answered(questions, theirs, limit) for limit in (2000, 6000))
    print(f"  baseline {cut}; {answered(questions, theirs)} in all of its 30,000")
    compare_queries(ours, theirs)
    if is_first_run and their_indexing:
        compare("indexing", indexing, their_indexing)


def source_code(folder, count):
    """Copy the build's Python files until they make this many passages, and return the texts to embed."""
    texts = []
    for top in (LIBRARY, BUILD / "cache/export/lib/python3.12"):
        for path in sorted(top.rglob("*.py")):
            name = f"{top.parts[-3]}/{path.relative_to(top)}"
            try:
                found = passages(read_document(path))
            except KnowledgeError:
                continue
            texts += [embedding_text(passage.searched_text(f"{folder.name}/{name}")) for passage in found]
            copy(path, folder / name)
            if len(texts) >= count:
                return texts
    raise SystemExit(f"The build's Python files make only {len(texts)} passages.")


def scale(arguments, work):
    """Time a large index. Its vectors are synthetic, scattered around real ones; `quality` times the embedding."""
    work = work / str(arguments.passages)
    questions = [question for path in sorted(QUESTIONS.glob("*.jsonl")) for question in load_questions(path)]
    corpus, more = work / "code", work / "more"
    ofa = Ofa(work, corpus)
    baselines = {"the same files": Baseline(work / "same", corpus), "as many chunks": Baseline(work / "many", more)}
    if not corpus.exists():
        texts, embedder = source_code(corpus, arguments.passages), Embedder(EMBEDDER)
        real = np.array(list(embedder.passages(texts[:: max(1, len(texts) // 500)], 2)))
        vectors = np.repeat(real, -(-len(texts) // len(real)), axis=0)[: len(texts)]
        vectors += np.random.default_rng(0).standard_normal(vectors.shape, np.float32) * 0.015
        vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
        ofa.store.mkdir()
        known = KnownVectors(embedder.name, embedder.dimensions, work_folder(ofa.store / "docs"), None)
        known.add(zip(map(known.key, texts), vectors, strict=True))
        print(f"indexing {len(texts)} passages, less the embedding: {ofa.index()}")
        if not arguments.alone:
            np.save(work / "vectors.npy", vectors)
            source_code(more, arguments.passages * 6)
            for what, baseline in baselines.items():
                chunks = baseline.index(work / "vectors.npy", str(arguments.passages)).output.strip()
                print(f"baseline with {what}: {chunks} chunks")
    ofa.index()
    start, ours = first_result(ofa, questions), ofa.search(questions)
    print(f"first result: {start}; query, median and 95th percentile: {latencies(ours).round(1)} ms")
    for what, baseline in {} if arguments.alone else baselines.items():
        compare(f"first result, {what}", start, first_result(baseline, questions))
        compare_queries(ours, baseline.search(questions))


def unchanged(arguments, work):
    for number in range(arguments.files):  # the embedder skips long numbers, so the first run is short too
        path = work / f"notes/{number // 100}/{number:05}.txt"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(f"Run {number:05} converged.")
    ofa = Ofa(work, work / "notes")
    ofa.index()
    print(f"refresh of {arguments.files} unchanged files: {sorted(ofa.index() for _ in range(3))[1]}")


def main(argv=()):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--work", type=Path, help="keep the indices here, and use them again")
    commands = parser.add_subparsers(help=f"default: {', '.join(ALL_RUNS)}")

    def command(function, summary):
        subparser = commands.add_parser(function.__name__, help=summary)
        subparser.set_defaults(function=function)
        return subparser.add_argument

    command(baked, "answers from the image's own documents")
    add = command(quality, "answers in the context, indexing and queries")
    add("--corpus", type=Path, help="a folder of text files (default: part of Python's library)")
    add("--questions", type=Path, help='JSON Lines, each with a "question" and a list of "evidence"')
    add("--alone", action="store_true", help="without the baseline")
    add = command(scale, "start-up and queries on a large index")
    add("--passages", type=int, default=30_000)
    add("--alone", action="store_true", help="without the baseline")
    command(unchanged, "a refresh with nothing to do")("--files", type=int, default=10_000)
    asked = parser.parse_args(argv)
    runs = [asked] if "function" in asked else [parser.parse_args([*argv, *run.split()]) for run in ALL_RUNS]
    for arguments in runs:
        name = arguments.function.__name__
        print(f"Retrieval, {name}; {len(os.sched_getaffinity(0))} cores, load {os.getloadavg()[0]:.1f}", flush=True)
        with tempfile.TemporaryDirectory() as temporary:
            arguments.function(arguments, (arguments.work or Path(temporary)).resolve() / name)


if __name__ == "__main__":
    main(sys.argv[1:])
