"""The entry point of a batch job. Queued jobs name this module, so it must keep its name."""

from ofa.config.logs import start_log
from ofa.slurm.node.batch import run_job
from ofa.slurm.node.runner import run_and_exit

if __name__ == "__main__":
    start_log("batch job")
    run_and_exit(run_job)
