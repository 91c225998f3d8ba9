"""What runs outside every container: the launcher, the model keeper, build and install."""
