"""Slurm for a sandbox: running its commands, checking options and limits, and reporting on jobs. Runs on the host.

A workbench cannot reach Slurm. Its sbatch, srun and squeue call the broker (broker/), which parses them (grammar.py,
options.py), applies the site's limits (limits.py, ledger.py, usage.py), and runs the real command (commands.py). What
Slurm then starts is a wrapper (node/), which reads the job's spool (spool.py) and runs the job in a new workbench.
"""
