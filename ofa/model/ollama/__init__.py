"""Ollama. Its worker and server run in the model's container, and its back end in the agent's."""
