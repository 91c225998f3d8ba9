"""Finding documents, reading them as text, and cutting them into passages. Runs in the agent's container."""
