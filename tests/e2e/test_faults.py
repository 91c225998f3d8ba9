"""One run of each fault of benchmarks/faults.py, which can repeat it by its seed."""

import pytest
from support.faults.campaign import campaign
from support.faults.catalogue import FAULTS, ROUND

SEEDS = {fault.name: ROUND.index((fault, 0)) for fault in FAULTS}
pytestmark = pytest.mark.timeout(1200)  # the first test waits for all the runs


@pytest.fixture(scope="module")
def runs(site):
    return {run.fault.name: run for run in campaign(site, list(SEEDS.values()))}


@pytest.mark.parametrize("fault", SEEDS)
def test_nothing_is_lost_duplicated_left_running_or_unexplained(runs, fault):
    assert runs[fault].violations == [], f"{runs[fault].title}\n{runs[fault].screen_text}"


def test_a_chat_is_told_that_its_model_reached_the_time_limit(runs):
    assert "reached its time limit" in runs["time limit"].screen_text
