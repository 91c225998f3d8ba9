"""A conversation: its messages, its files on disk, and its fit to the context. Runs in the agent's container."""
