"""What commands and edits deleted or replaced, and taking it back. See docs/undo.md."""
