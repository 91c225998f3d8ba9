"""ofa doctor: trying each part of a deployment. Runs on the host."""
