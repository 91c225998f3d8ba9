"""The wrappers that Slurm runs in place of each batch script and task. They run on the host of a compute node.

Each starts or joins a workbench, so nothing that the model wrote runs unconfined in a job either.
"""
