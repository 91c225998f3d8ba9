"""What the model is told: the system prompt, and the context of each question. Runs in the agent's container."""
