"""The broker between a workbench and Slurm, and the wrapper that keeps jobs confined."""
