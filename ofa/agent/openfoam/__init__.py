"""Leading the model through writing a whole OpenFOAM case. This runs in the agent's container."""
