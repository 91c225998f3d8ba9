"""What the model will run on, as far as this machine can tell."""

from __future__ import annotations

import os
import re
import subprocess
from pathlib import Path

from ofa.config.models import KNOWN_MODELS
from ofa.host.model_daemon.plan import uses_slurm
from ofa.sandbox.context import Context
from ofa.sandbox.gpu import gpu_flag
from ofa.slurm.commands import Slurm

_CLUSTER_GPU_GB = 40  # Slurm does not say; this is the smallest A100
_CPU_MODEL_GB = 14  # anything larger is too slow without a GPU


def local_gpu() -> str | None:
    return {"--nv": "cuda", "--rocm": "rocm"}.get(gpu_flag() or "")


def cluster_gpu(context: Context) -> str | None:
    """Guess "cuda" or "rocm" from the names of the cluster's GRES and features. None if it has no GPU."""
    if not uses_slurm(context):
        return None
    rows = Slurm.for_context(context).table("sinfo", [], ["%G", "%f"], check=False)
    with_gpus = " ".join(f"{gres} {features}" for gres, features in rows if "gpu:" in gres.lower()).lower()
    return ("rocm" if re.search(r"(?<![a-z])mi[0-9]{2,3}", with_gpus) else "cuda") if with_gpus else None


def suggested_model_gb(has_gpu: bool) -> int:
    """Return the memory of the model that `ofa models setup` would fetch for a cluster's node."""
    return max(needed for needed in KNOWN_MODELS.values() if needed <= (_CLUSTER_GPU_GB if has_gpu else _CPU_MODEL_GB))


def model_memory_gb(context: Context) -> int:
    """Return how much memory a model can count on."""
    if cluster_gpu(context):
        return _CLUSTER_GPU_GB
    sizes = [int(path.read_text()) >> 30 for path in Path("/sys/class/drm").glob("card?/device/mem_info_vram_total")]
    if program := context.find_program("nvidia-smi"):
        query = [program, "--query-gpu=memory.total", "--format=csv,noheader,nounits"]
        megabytes = subprocess.run(query, capture_output=True, text=True, check=False).stdout.split()
        sizes += [int(size) >> 10 for size in megabytes if size.isdecimal()]
    main_memory = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES") >> 30
    return max(sum(sizes), min(main_memory * 2 // 3, _CPU_MODEL_GB), 1)
