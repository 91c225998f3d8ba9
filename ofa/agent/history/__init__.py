"""A conversation: its messages, its files on disk, and its compaction. Runs in the agent's container."""
