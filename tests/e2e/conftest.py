import os

import pytest
from support.site import BUILD, User, deployed_site


@pytest.fixture(scope="session")
def site():
    assert os.getuid() == 0 and (BUILD / "ofa.sif").exists(), "Run these tests with `make test`."
    if (worker := os.environ.get("PYTEST_XDIST_WORKER", "gw0")) != "gw0":
        os.environ["OFA_TEST_CLUSTER"] = f"{os.environ.get('OFA_TEST_CLUSTER', 'ofa-test')}-{worker}"
    with deployed_site() as site:
        yield site


@pytest.fixture
def user(site):
    user = User(site)
    yield user
    user.close()


@pytest.fixture
def other_user(site):
    user = User(site, "OFA_TEST_OTHER_USER")
    yield user
    user.close()
