"""Reading, indexing and searching documents. Runs in the agent's container."""
