"""Building, storing and publishing a collection's index. Runs in the agent's container."""
