"""Reading, indexing and searching documents."""
