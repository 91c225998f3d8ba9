"""What users keep: conversations, memory, git sources, the trash. Runs on the host and in the agent's container."""
