"""Listening to the far end of an outbound call before the agent talks to it."""
