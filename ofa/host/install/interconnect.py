"""Finding what the site's MPI needs in a job to use the interconnect."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from pathlib import Path

# Each pattern in /dev, and the words by which Slurm's settings or its nodes' features show it.
_DEVICES = {
    "infiniband/*": {"ib", "infiniband", "edr", "hdr", "ndr", "roce", "efa", "opa", "omnipath"},
    "hfi1*": {"opa", "omnipath"},
    "cxi*": {"slingshot", "shasta", "cxi"},
    "xpmem": {"slingshot", "shasta"},
}


def interconnect_devices(
    configuration: Mapping[str, str], features: Sequence[str], devices: Path = Path("/dev")
) -> list[str]:
    """Return patterns for sandbox.devices. A login node may lack what compute nodes have, so Slurm's word counts."""
    described = " ".join([configuration.get("SwitchType", ""), configuration.get("MpiDefault", ""), *features])
    words = set(re.findall("[a-z]+", described.lower()))
    return [f"/dev/{pattern}" for pattern, signs in _DEVICES.items() if signs & words or any(devices.glob(pattern))]


def step_folders(configuration: Mapping[str, str]) -> list[str]:
    """Return the variables for sandbox.step_folders."""
    return ["PALS_SPOOL_DIR"] if "cray_shasta" in configuration.get("MpiDefault", "") else []
