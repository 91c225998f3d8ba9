"""The commands that a user can type in a chat, such as /undo. Runs in the agent's container.

To add one, write a decorated function in any module here: registry.py shows how.
"""
