"""The Slurm commands that, inside a workbench, are copies of the broker's client. container/ofa.def makes them."""

from ofa.config.paths import IMAGE_ROOT

STUBS = IMAGE_ROOT / "python/stubs"  # in the Python folder, which the launcher's install has too
BROKER_SOCKET = "/dev/shm/.ofa-broker"  # as in ofa/sandbox/guest/slurm_client.py, which can import nothing
STUB_COMMANDS = (
    *("sacct", "sacctmgr", "salloc", "sattach", "sbatch", "sbcast", "scancel", "scontrol"),
    *("seff", "sinfo", "sprio", "squeue", "sreport", "srun", "sshare", "sstat"),
)
