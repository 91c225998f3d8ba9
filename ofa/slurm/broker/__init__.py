"""The broker, which checks a workbench's Slurm commands and runs safe ones in their place. Runs on the host."""
