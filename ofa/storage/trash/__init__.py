"""The trash keeps what commands and edits deleted or replaced, so that it can be restored. See docs/undo.md.

It runs on the host, or in the agent's container where there is no launcher.
"""
