"""Leading a small model through a task: code takes each step, and asks the model one narrow question at a time.

This runs in the agent's container, except that tables.py also runs as a program inside a workbench.
"""
