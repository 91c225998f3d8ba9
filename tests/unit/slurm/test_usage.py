"""The files in which the ledger counts usage."""

import os
import time

import pytest

from ofa.common.errors import SlurmError
from ofa.sandbox.context import Context
from ofa.slurm.commands import Slurm
from ofa.slurm.ledger import Ledger
from ofa.slurm.usage import UsageMeter


def test_the_ledger_counts_meters_with_and_without_a_version_and_refuses_a_later_one(tmp_path):
    job = {"SLURM_JOB_ID": "7", "SLURM_JOB_NUM_NODES": "1"}
    context = Context({"HOME": str(tmp_path), "OFA_SCRATCH": str(tmp_path / "scratch"), **job}, tmp_path)
    ledger, folder, hour_ago = (
        Ledger(context, Slurm.for_context(context)),
        context.paths.state_folder("usage"),
        time.time() - 3600,
    )
    UsageMeter(context)
    (meter,) = folder.iterdir()
    assert meter.name.endswith("_1_7_0.v1")
    for name in ("2_5_0", "3_6_0.v1"):
        (path := folder / f"{hour_ago:.0f}_{name}").touch()
        os.utime(path, (0, round(hour_ago) + 1800))
    assert ledger.usage() == (3, pytest.approx(2.5, abs=0.01))
    (folder / f"{hour_ago:.0f}_1_8_0.v2").touch()
    with pytest.raises(SlurmError, match="not in format 1"):
        ledger.usage()
