"""What each container sees, and the Apptainer command line for it."""
