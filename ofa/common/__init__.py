"""Errors, logging, IPC, the protocol between processes, and atomic writes. Runs in every process."""
