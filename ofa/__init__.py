"""An AI assistant for Slurm clusters that runs jobs from inside a sandbox."""

__version__ = "0.1.0"
