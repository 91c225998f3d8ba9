"""The numbers that decide whether a stored index is still valid.

Moving or renaming code changes none of them. A vector is stored under a hash of the embedder's name and the embedded
text, so after either version is raised, only text that comes out differently is embedded.
"""

# Raise this when the same file would give other text or notes through code that several readers share, such as
# decoding, formulas or the masking of secrets. The next refresh reads every file again, and repeats its OCR.
# For a change to one format, raise the `version` of that reader instead.
READING_VERSION = 1

# Raise this when the same text would give other passages, search terms or text to embed, and when
# MAX_EXACT_PASSAGES or the graph's settings change. The next refresh rebuilds the index from the text that it holds.
INDEXING_VERSION = 1

# Raise this only when the stored files change so that this code cannot search those of an earlier release.
# Searches then refuse every existing index, and a refresh starts from nothing: it does embed everything again.
FORMAT = 2
