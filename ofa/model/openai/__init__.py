"""The back end for an OpenAI-compatible endpoint. Runs in the agent's container."""
