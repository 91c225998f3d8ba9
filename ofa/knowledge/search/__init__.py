"""Finding and packing the passages that answer a query. Runs in the agent's container."""
