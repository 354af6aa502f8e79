"""From an agent's text to lines for a voice."""
