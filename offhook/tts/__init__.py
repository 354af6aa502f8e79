"""From an agent's text to speech."""
