"""The terminal, plain and JSON views of the agent's events."""
