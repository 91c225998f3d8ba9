"""Protecting files that the user's other tools run unasked, such as git hooks. Runs on the host."""
