"""Turning a GGUF file or a safetensors folder into an Ollama model: importer SOURCE NAME WEIGHTS."""

from __future__ import annotations

import contextlib
import json
import re
import subprocess
import sys
import tempfile
from pathlib import Path

from ofa.config.models import ModelName
from ofa.errors import ModelError, exit_status
from ofa.model.server import OLLAMA, OllamaServer, enter_private_network

# Ollama does not recognise every spelling of this format, and then sends the bare prompt.
_CHATML = '''TEMPLATE """{{ range .Messages }}<|im_start|>{{ .Role }}
{{ .Content }}<|im_end|>
{{ end }}<|im_start|>assistant
"""
PARAMETER stop <|im_end|>
PARAMETER stop <|im_start|>
'''


def modelfile(source: Path) -> str:
    templates = [source / "tokenizer_config.json", source / "chat_template.jinja"]
    described = "".join(path.read_text(errors="replace") for path in templates if path.is_file())
    plain_chatml = "<|im_start|>assistant" in described and "tool_call" not in described
    return f"FROM {source.resolve()}\n{_CHATML if plain_chatml else ''}"


def main() -> int:
    source, name, weights = Path(sys.argv[1]), sys.argv[2], Path(sys.argv[3])
    if not str(source.resolve()).isprintable():  # a line break would start a new Modelfile command
        raise ModelError(f"{str(source)!r} has a control character in its name. Rename it.")
    enter_private_network()
    # Conversion leaves two more copies of the model, which the container's /tmp cannot hold.
    with tempfile.TemporaryDirectory(prefix=".import-", dir=weights) as scratch:
        _convert(source, name, scratch)
        manifest = ModelName.parse(name).manifest(Path(scratch))
        described = json.loads(manifest.read_text())
        blobs = [layer["digest"].replace(":", "-") for layer in (described["config"], *described["layers"])]
        for made in (*(Path(scratch, "blobs", blob) for blob in dict.fromkeys(blobs)), manifest):
            target = weights / made.relative_to(scratch)
            target.parent.mkdir(parents=True, exist_ok=True)
            made.chmod(0o644)  # Ollama writes them for their owner alone
            made.replace(target)
    return 0


def _convert(source: Path, name: str, scratch: str) -> None:
    with contextlib.closing(OllamaServer({"OLLAMA_MODELS": scratch, "TMPDIR": scratch})) as server:
        Path(scratch, "Modelfile").write_text(modelfile(source))
        result = subprocess.run(
            [OLLAMA, "create", name], cwd=scratch, env=server.environment, capture_output=True, text=True, check=False
        )
    if result.returncode:
        reason = re.sub(r"(?s).*Error: ", "", result.stderr).strip()
        raise ModelError(f"Ollama cannot import {source}: {reason}. Use a GGUF file of a model that it supports.")


if __name__ == "__main__":
    sys.exit(exit_status(main))
