"""A call. Knows no transport and no model."""
