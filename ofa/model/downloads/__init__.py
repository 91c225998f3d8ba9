"""Downloading, converting and importing models. Runs in the agent's container."""
