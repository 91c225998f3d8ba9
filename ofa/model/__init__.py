"""Ollama's worker, model downloads, and the chat back ends."""
