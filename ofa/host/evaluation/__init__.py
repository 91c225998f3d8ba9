"""`ofa eval`: scoring a model by the outcome of real tasks. This runs on the host."""
