"""The background process that holds the model's allocation, and its client. Runs on the host."""
