"""A server's port, API key and registration. Runs on the host, and under `apptainer run`."""
