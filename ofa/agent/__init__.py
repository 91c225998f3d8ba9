"""The agent: the loop between the model and its tools. Runs in the agent's container.

It emits typed events and never prints. Start at agent.py and loop.py; ofa/app/build_agent.py wires the pieces.
"""
