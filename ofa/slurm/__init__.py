"""Running Slurm's commands, parsing their options, and reporting on jobs. Runs on the host."""
