"""ofa and the baseline as commands, and what a run of one costs."""

import contextlib
import json
import os
import re
import subprocess
import sysconfig
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

from ofa.knowledge.index.embedder import embedder_name

BUILD = Path(__file__).resolve().parents[1] / "build"
EMBEDDER = BUILD / "cache/embedder"


class Run(NamedTuple):
    seconds: float
    cpu_seconds: float
    megabytes: float  # the sum of its processes' peaks
    output: str

    def answers(self):
        return [json.loads(line) for line in self.output.splitlines()]

    def __str__(self):
        return f"{self.seconds:.2f} s ({self.cpu_seconds:.2f} s CPU), {self.megabytes:.0f} MB"


def _record_peak_memory(pid, peaks):
    with contextlib.suppress(OSError, TypeError):  # it has just ended
        peaks[pid] = int(re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())[1])
        for children in Path(f"/proc/{pid}/task").glob("*/children"):
            for child in children.read_text().split():
                _record_peak_memory(child, peaks)


def measure(command, questions=(), **variables):
    with (
        tempfile.TemporaryFile("w+") as stdin,
        tempfile.TemporaryFile("w+") as out,
        tempfile.TemporaryFile("w+") as err,
    ):
        stdin.writelines(json.dumps(question) + "\n" for question in questions)
        stdin.seek(0)
        started, peaks, ticks = time.perf_counter(), {}, 0
        process = subprocess.Popen(command, stdin=stdin, stdout=out, stderr=err, env={**os.environ, **variables})
        while not (ended := os.wait4(process.pid, os.WNOHANG))[0]:
            if (ticks := ticks + 1) % 5 == 0:
                _record_peak_memory(process.pid, peaks)
            time.sleep(0.01)
        seconds, usage, process.returncode = time.perf_counter() - started, ended[2], ended[1]
        out.seek(0), err.seek(0)
        if process.returncode:
            raise SystemExit(f"{command} failed:\n{err.read()[-2000:]}")
        return Run(seconds, usage.ru_utime + usage.ru_stime, sum(peaks.values()) / 1024, out.read())


class Ofa:
    """Through the launcher and the image, as a user runs it."""

    def __init__(self, work, corpus):
        self.store = work / "vectordb"
        self._variables = {"OFA_VECTORDB": str(self.store), "OFA_SCRATCH": str(work / "scratch")}
        self._config = work / "collections.toml"
        work.mkdir(parents=True, exist_ok=True)
        self._config.write_text(
            f"embedder = '{embedder_name(EMBEDDER)}'\n[[collections.docs.sources]]\npath = '{corpus}'\n"
        )

    def index(self):
        return measure([BUILD / "bin/ofa", "index", f"--config={self._config}"], **self._variables)

    def search(self, questions, budget=6000, collection="docs"):
        options = [f"--collection={collection}", "--json", "--batch=-", f"--budget={budget}"]
        return measure([BUILD / "bin/ofa", "search", *options], questions, **self._variables)


class Baseline:
    def __init__(self, store, corpus):
        script = Path(__file__).with_name("retrieval_baseline.py")
        self._command = [
            BUILD / "cache/export/bin/python",
            script,
            sysconfig.get_path("purelib"),
            embedder_name(EMBEDDER),
        ]
        self._store, self._corpus = store, corpus

    def index(self, *stand_ins):
        return measure([*self._command, "index", self._store, self._corpus, *stand_ins])

    def search(self, questions):
        # Offline, so that it is not charged for asking the hub whether its model is current.
        return measure([*self._command, "search", self._store], questions, HF_HUB_OFFLINE="1")
