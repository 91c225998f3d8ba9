"""The entry point of a batch job. Queued jobs name this module, so it must keep its name."""

from ofa.config.logs import start_log
from ofa.slurm.node.batch import run_job
from ofa.slurm.node.runner import exit_as

if __name__ == "__main__":
    start_log("batch job")
    exit_as(run_job)
