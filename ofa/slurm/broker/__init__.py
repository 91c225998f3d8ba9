"""The broker, which checks a workbench's Slurm commands and runs safe ones in their place. Runs on the host.

A workbench has none of Slurm's credentials, so this is its only way to Slurm. Start reading at server.py.
"""
