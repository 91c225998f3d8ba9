"""ofa install: versions in a prefix, and a first site.toml. Runs on the host."""
