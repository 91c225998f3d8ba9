"""What each container sees, and the Apptainer command line that starts it. Runs on the host, except guest/."""
