"""All the benchmarks, or the named ones: make bench ARGS="slurm startup"."""

import subprocess
import sys
from pathlib import Path

NAMES = ("startup", "slurm", "retrieval", "agent", "serve")

if __name__ == "__main__":
    if unknown := set(sys.argv[1:]) - set(NAMES):
        sys.exit(f"There is no benchmark {unknown.pop()}. Choose from: {', '.join(NAMES)}.")
    for name in sys.argv[1:] or NAMES:
        subprocess.run([sys.executable, Path(__file__).with_name(f"{name}.py")], check=True)
