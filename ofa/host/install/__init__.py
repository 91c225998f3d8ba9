"""`ofa install`: adding a version to a prefix, and writing a first site.toml. This runs on the host."""
