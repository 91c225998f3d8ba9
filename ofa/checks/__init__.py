"""Checks of job scripts, cases, input files and code, with one module or folder for each subject.

They run in the agent's container, and whatever they execute runs in the workbench. See registry.py to add one.
"""
