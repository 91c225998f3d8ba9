"""All the benchmarks, or the named ones, each with the words after its name: make bench ARGS="slurm startup"."""

import subprocess
import sys
from pathlib import Path

NAMES = ("startup", "files", "interfaces", "retrieval", "slurm", "agent", "trash", "serve", "checks", "faults")


def commands(words):
    if words[0] not in NAMES:
        sys.exit(f"There is no benchmark {words[0]}. Choose from: {', '.join(NAMES)}.")
    starts = [index for index, word in enumerate(words) if word in NAMES]
    return [words[start:end] for start, end in zip(starts, [*starts[1:], None], strict=True)]


if __name__ == "__main__":
    failed = []
    for name, *arguments in commands(sys.argv[1:] or NAMES):
        (program,) = (path for path in Path(__file__).parent.iterdir() if path.name in (name, f"{name}.py"))
        failed += [name] * bool(subprocess.run([sys.executable, program, *arguments]).returncode)
    sys.exit(f"These failed: {', '.join(failed)}." if failed else 0)
