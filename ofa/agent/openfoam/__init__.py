"""Writing a whole OpenFOAM case."""
