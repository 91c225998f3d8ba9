"""One module for each command, with its options beside its handler. Runs on the host, and under `apptainer run`."""
