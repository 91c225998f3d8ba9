"""The terminal, plain-text and JSON views of the agent's events. This runs in the agent's container."""
