from pathlib import Path

import pytest

from ofa.sandbox.gpu import NO_GPUS, visible_gpus, worker_variables

JOB = {"SLURM_JOB_ID": "7"}
# Slurm sets all three, whatever the vendor.
STEP = {**JOB, "CUDA_VISIBLE_DEVICES": "1,3", "ROCR_VISIBLE_DEVICES": "1,3", "GPU_DEVICE_ORDINAL": "1,3"}
NVIDIA, AMD = (("--nv",), {"CUDA_VISIBLE_DEVICES": "1,3"}), (("--rocm",), {"ROCR_VISIBLE_DEVICES": "1,3"})
CASES = {
    "NVIDIA step": ("nvidiactl", STEP, NVIDIA),
    "AMD step": ("kfd", STEP, AMD),
    "AMD step with CUDA's variable only": ("kfd", {**JOB, "CUDA_VISIBLE_DEVICES": "1,3"}, AMD),
    "NVIDIA beside an integrated AMD": ("nvidiactl kfd", STEP, NVIDIA),
    "device files not made yet": ("", STEP, NVIDIA),
    "job without GPUs on a GPU node": ("nvidiactl", JOB, NO_GPUS),
    "Slurm's word for none": ("nvidiactl", {**JOB, "CUDA_VISIBLE_DEVICES": "NoDevFiles"}, NO_GPUS),
    "turned off by the user": ("nvidiactl", {"CUDA_VISIBLE_DEVICES": ""}, NO_GPUS),
    "workstation": ("nvidiactl", {}, (("--nv",), {})),
    "laptop with a stray variable": ("", {"CUDA_VISIBLE_DEVICES": "0"}, NO_GPUS),
}


@pytest.mark.parametrize(("devices", "environ", "expected"), CASES.values(), ids=CASES)
def test_exactly_the_given_gpus_are_passed(tmp_path, devices, environ, expected):
    for name in devices.split():
        (tmp_path / name).touch()
    assert visible_gpus(environ, tmp_path) == expected


def test_the_worker_inherits_no_secret_or_proxy():
    environ = {**JOB, "SLURM_CPUS_ON_NODE": "8", "HF_TOKEN": "secret", "HTTP_PROXY": "x", "OLLAMA_HOST": "x"}
    assert worker_variables(environ, Path("/w")) == {"SLURM_CPUS_ON_NODE": "8", "OLLAMA_MODELS": "/w"}
