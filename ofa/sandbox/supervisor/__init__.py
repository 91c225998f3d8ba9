"""Answering the system calls that a workbench's seccomp filter hands over. Runs on the host."""
