"""Protecting files that the user's other tools run unasked, such as git hooks and .envrc. Runs on the host.

A command that could change one would run unconfined as soon as the user next used git, direnv or an editor there.
"""
