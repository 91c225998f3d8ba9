import pytest
from support.stand_in_slurm import Account


@pytest.fixture
def account(tmp_path):
    return Account(tmp_path)
