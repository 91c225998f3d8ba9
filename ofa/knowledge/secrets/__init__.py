"""Finding and masking passwords and keys in text. Runs in the agent's container."""
