"""Tools that exist only in a mode whose file lists them under `tools`. Runs in the agent's container.

Each module's name is the name that a mode lists, so keep no other module here.
"""
