"""Have Ollama convert or quantise a model: ollama_create SOURCE TARGET [QUANTISATION].

It is a program of its own, since only a process without threads can enter a private network.
"""

from __future__ import annotations

import contextlib
import json
import re
import subprocess
import sys
from pathlib import Path

from ofa.common.errors import ModelError, exit_status
from ofa.config.models import ModelName
from ofa.model.ollama.server import OLLAMA, OllamaServer, enter_private_network


def main() -> int:
    source, target, *quantisation = sys.argv[1:]
    scratch = Path(target).parent
    if not source.isprintable():  # A line break would start a new Modelfile command.
        raise ModelError(f"{source!r} has a control character in its name. Rename it.")
    enter_private_network()
    (scratch / "Modelfile").write_text(f"FROM {source}\n")
    with contextlib.closing(OllamaServer({"OLLAMA_MODELS": str(scratch), "TMPDIR": str(scratch)})) as server:
        command = [str(OLLAMA), "create", "made", *(f"--quantize={level}" for level in quantisation)]
        result = subprocess.run(command, cwd=scratch, env=server.environment, capture_output=True, text=True)
    if result.returncode:
        reason = re.sub(r"(?s).*Error: ", "", result.stderr).strip()
        raise ModelError(f"Ollama cannot import {source}: {reason}. Use a GGUF file of a model that it supports.")
    layers = json.loads(ModelName.parse("made").manifest(scratch).read_text())["layers"]
    digest = next(layer["digest"] for layer in layers if layer["mediaType"].endswith(".model"))
    (scratch / "blobs" / digest.replace(":", "-")).replace(target)
    return 0


if __name__ == "__main__":
    sys.exit(exit_status(main))
