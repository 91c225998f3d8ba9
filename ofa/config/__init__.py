"""Settings, paths, modes and the model registry. Standard library and tomli only."""
