"""The entry points in the image, the launcher's client, and a chat's session. Runs in the agent's container."""
