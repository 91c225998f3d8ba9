"""ofa doctor: trying each part of a deployment."""
