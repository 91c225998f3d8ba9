"""The agent's access to the project's files and to the workbench's shell. Runs in the agent's container."""
