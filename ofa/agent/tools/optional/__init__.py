"""Tools that only some modes have. Runs in the agent's container."""
