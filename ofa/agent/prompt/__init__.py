"""What the model is told: the system prompt, and what joins a question. Runs in the agent's container."""
