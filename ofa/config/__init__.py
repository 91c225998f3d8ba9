"""Settings, paths, modes, models and collections. Runs on the host and in the agent's container."""
