import pytest

from ofa.sandbox import workbench
from ofa.sandbox.workbench import user_command, workbench_environment

SECRETS = ("HF_TOKEN", "SSH_AUTH_SOCK", "https_proxy", "OFA_API_KEY", "SLURM_JWT", "SLURM_SACK_SOCKET", "BASH_ENV")


def test_a_workbench_gets_only_listed_variables(account):
    context = account.context(TERM="xterm", SLURM_JOB_ID="7", MODULEPATH="/apps", **dict.fromkeys(SECRETS, "/secret"))
    environment = workbench_environment(context)
    assert set(environment) == {"TERM", "SLURM_JOB_ID", "LANG", "PATH", "HOME", "USER", "LOGNAME", "SHELL"}
    assert environment["HOME"] == "/var/home" and environment["PATH"].startswith("/ofa/python/stubs:")


def test_the_site_can_pass_more_but_not_slurms_credentials_or_the_hosts_paths(account):
    site = '[sandbox]\npass_env = ["FOAM_*", "SLURM_JWT", "PATH", "HOME"]\n'
    environment = workbench_environment(account.context(site=site, FOAM_RUN="a", SLURM_JWT="b", PATH="/host"))
    assert environment["FOAM_RUN"] == "a" and "SLURM_JWT" not in environment
    assert environment["HOME"] == "/var/home" and "/host" not in environment["PATH"]


@pytest.mark.parametrize(
    ("has_namespaces", "network", "is_blocked"), [(False, False, True), (False, True, False), (True, False, False)]
)
def test_seccomp_blocks_the_network_where_no_namespace_can(account, monkeypatch, has_namespaces, network, is_blocked):
    monkeypatch.setattr(workbench, "has_network_namespaces", lambda: has_namespaces)
    assert user_command(account.context(), ["true"], network=network).blocked is is_blocked
