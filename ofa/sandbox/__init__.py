"""What each container sees, and how it is started. Runs on the host, except for guest/.

policy.py decides which folders may be bound, and context.py turns that into mounts. apptainer.py writes the command
line, and container.py starts it. workbench.py assembles the container for the model's commands, seccomp.py filters
their system calls, and supervisor/ answers those that need the host.
"""
