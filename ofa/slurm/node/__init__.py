"""The wrapper that starts a workbench around each batch script and task. Runs on the host of a compute node."""
