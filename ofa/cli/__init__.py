"""The command line: its parser, and one module for each command. Runs on the host, and under `apptainer run`."""
