import pytest

from ofa.sandbox.workbench import job_devices


@pytest.mark.parametrize(("has_network", "expected"), [(True, {"uverbs0", "cxi0", "xpmem"}), (False, {"xpmem"})])
def test_only_a_job_with_a_network_gets_the_interconnect(tmp_path, has_network, expected):
    (tmp_path / "infiniband").mkdir()
    for name in ("infiniband/uverbs0", "cxi0", "xpmem"):
        (tmp_path / name).touch()
    patterns = [f"{tmp_path}/{pattern}" for pattern in ("infiniband/*", "cxi*", "xpmem")]
    assert {path.name for path in job_devices(patterns, has_network)} == expected
