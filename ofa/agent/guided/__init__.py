"""Leading a small model through a task: code takes each step, and asks the model one narrow question at a time."""
