"""Run all the benchmarks, or the named ones with the arguments after each name: make bench ARGS="slurm startup"."""

import subprocess
import sys
from pathlib import Path

NAMES = ("startup", "files", "interfaces", "retrieval", "slurm", "agent", "trash", "serve", "checks", "faults")


def split_by_benchmark(argv):
    if argv[0] not in NAMES:
        sys.exit(f"There is no benchmark {argv[0]}. Choose from: {', '.join(NAMES)}.")
    starts = [index for index, argument in enumerate(argv) if argument in NAMES]
    return [argv[start:end] for start, end in zip(starts, [*starts[1:], None], strict=True)]


if __name__ == "__main__":
    failed = []
    for name, *arguments in split_by_benchmark(sys.argv[1:] or NAMES):
        (program,) = (path for path in Path(__file__).parent.iterdir() if path.name in (name, f"{name}.py"))
        if subprocess.run([sys.executable, program, *arguments]).returncode:
            failed.append(name)
    sys.exit(f"These failed: {', '.join(failed)}." if failed else 0)
