"""Verifiers of job scripts, cases, input files and code."""
