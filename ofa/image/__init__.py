"""Entry points inside the image: they wire the agent to a launcher, or run without one."""
