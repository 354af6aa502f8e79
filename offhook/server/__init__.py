"""From settings to a running app."""
