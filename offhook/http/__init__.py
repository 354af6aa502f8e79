"""What every route shares: access, tokens, limits and the error format."""
