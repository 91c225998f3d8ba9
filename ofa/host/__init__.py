"""The launcher, which starts the agent's container and answers its requests. Runs on the host."""
