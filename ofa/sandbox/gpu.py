"""Passing a container exactly the GPUs that Slurm gave its step, and no others."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

# In order of preference. Slurm sets all of them whatever the vendor; a second one would
# filter the devices twice, or send Ollama on an NVIDIA node to the CPU.
_VARIABLES = {"--nv": ("CUDA_VISIBLE_DEVICES",), "--rocm": ("ROCR_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES")}
GPU_VARIABLES = (*_VARIABLES["--nv"], *_VARIABLES["--rocm"], "GPU_DEVICE_ORDINAL")
_FOR_THE_WORKER = ("SLURM_CPUS_ON_NODE", "SLURMD_NODENAME", "OFA_OLLAMA_PORT", "HSA_OVERRIDE_GFX_VERSION", "OFA_DEBUG")


class Gpus(NamedTuple):
    """Apptainer's flags and the variables that select some GPUs."""

    flags: tuple[str, ...] = ()
    environment: Mapping[str, str] = {}


NO_GPUS = Gpus()


def gpu_flag(devices: Path = Path("/dev")) -> str | None:
    """Return Apptainer's flag for this node's GPU vendor, or None if it has no GPU."""
    if (devices / "nvidiactl").exists():
        return "--nv"
    return "--rocm" if (devices / "kfd").exists() else None


def visible_gpus(environ: Mapping[str, str], devices: Path = Path("/dev")) -> Gpus:
    """Return the GPUs that this process may use. In a job, those are only the ones that Slurm names."""
    in_job = "SLURM_JOB_ID" in environ
    # NVIDIA's device files may appear only when the driver is first used.
    flag = gpu_flag(devices) or ("--nv" if in_job else None)
    if flag is None:
        return NO_GPUS
    for variable in (*_VARIABLES[flag], "CUDA_VISIBLE_DEVICES"):
        if variable in environ:
            if environ[variable] in ("", "-1", "NoDevFiles"):
                return NO_GPUS
            name = variable if variable in _VARIABLES[flag] else _VARIABLES[flag][0]
            return Gpus((flag,), {name: environ[variable]})
    return NO_GPUS if in_job else Gpus((flag,))


def worker_variables(environ: Mapping[str, str], weights: Path) -> dict[str, str]:
    """Return the whole environment of the model's worker, which has none of the user's keys or proxies."""
    passed = {name: environ[name] for name in _FOR_THE_WORKER if name in environ}
    return {**passed, **visible_gpus(environ).environment, "OLLAMA_MODELS": str(weights)}
