"""Talking to chat models, whoever serves them. Runs in the agent's container, except for Ollama's worker."""
