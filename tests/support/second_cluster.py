"""A cluster of one node, named `far`, beside the test cluster and on its accounting database."""

import contextlib
import re
import shutil
import socket
import subprocess

from support.reconfigure import as_root
from support.site import wait_for

_OWN_SETTINGS = r"ClusterName|SlurmctldPort|NodeName|PartitionName|Proctrack|TaskPlugin|JobAcctGather(Type|Params)"


def _free_ports(count):
    with contextlib.ExitStack() as stack:
        return [stack.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1] for _ in range(count)]


def _configure(site, top, first_job_id):
    shared = re.sub(rf"(?m)^({_OWN_SETTINGS}).*\n", "", (site.top / "etc/slurm.conf").read_text())
    controller, node = _free_ports(2)
    for folder in (top, top / "state", top / "tmp-far1"):
        folder.mkdir()
        folder.chmod(0o1777 if folder.name == "tmp-far1" else 0o755)
    (top / "slurm.conf").write_text(
        re.sub(rf"{site.top}/run/(?!munge)", f"{top}/", shared)
        + f"ClusterName=far\nSlurmctldPort={controller}\nFirstJobId={first_job_id}\n"
        + "ProctrackType=proctrack/linuxproc\nTaskPlugin=task/none\n"
        + f"NodeName=far1 NodeHostname={socket.gethostname().partition('.')[0]} NodeAddr=127.0.0.1 Port={node} "
        + "CPUs=8 RealMemory=16000\nPartitionName=main Nodes=far1 Default=YES DefaultTime=10\n"
    )
    (top / "cgroup.conf").write_text("CgroupPlugin=disabled\n" * (site.slurm_version >= (24, 5)))
    for name in ("slurm.conf", "cgroup.conf"):
        (top / name).chmod(0o644)
    if not site.has_munge:
        shutil.copy(site.top / "etc/slurm.key", top)


@contextlib.contextmanager
def second_cluster(site, first_job_id):
    top = site.top / "run/far"

    def remove():
        as_root(site, "sacctmgr", "--immediate", "delete", "cluster", "far")
        return "far" not in as_root(site, "sacctmgr", "-nP", "show", "clusters", "format=cluster").stdout

    with contextlib.ExitStack() as stack:
        stack.callback(shutil.rmtree, top, ignore_errors=True)
        _configure(site, top, first_job_id)
        stack.callback(wait_for, remove, "the second cluster's removal")
        as_root(site, "sacctmgr", "--immediate", "add", "cluster", "far")
        environment = {"SLURM_CONF": str(top / "slurm.conf"), "PATH": "/usr/sbin:/usr/bin:/bin"}
        for argv in (["slurmctld", "-Di"], ["slurmd", "-D", "-N", "far1"]):
            daemon = subprocess.Popen(argv, env=environment, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
            stack.callback(daemon.wait, 30)
            stack.callback(daemon.terminate)
        wait_for(lambda: "far1" in as_root(site, "sinfo", "-Mfar", "-hN", "-r", "-tidle").stdout, "the second cluster")
        stack.callback(wait_for, lambda: "main" not in as_root(site, "squeue", "-Mfar", "-h").stdout, "an empty queue")
        stack.callback(as_root, site, "scancel", "-Mfar", "--partition=main")
        yield
