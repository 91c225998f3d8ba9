"""The loop between the model and its tools. It emits events and never prints."""
