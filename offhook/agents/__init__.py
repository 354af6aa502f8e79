"""Text in, text deltas out."""
