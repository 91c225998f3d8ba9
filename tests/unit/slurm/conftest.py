import logging

import pytest
from support.stand_in_slurm import StandInCluster


@pytest.fixture
def cluster(tmp_path):
    return StandInCluster(tmp_path)


@pytest.fixture
def logged(caplog, monkeypatch):
    """Return caplog, which otherwise misses ofa's records since they do not propagate."""
    monkeypatch.setattr(logging.getLogger("ofa"), "propagate", True)
    caplog.set_level(logging.INFO, logger="ofa")
    return caplog
