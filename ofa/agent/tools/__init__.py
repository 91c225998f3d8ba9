"""The tools that the model can call. Runs in the agent's container.

To add a tool, add one module here: registry.py shows how.
"""
