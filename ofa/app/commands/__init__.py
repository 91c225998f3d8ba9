"""The part of each command that needs the image's libraries. Runs in the agent's container."""
