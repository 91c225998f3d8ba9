"""Leading a small model through a task: code takes the evident steps, and a grammar narrows the others."""
