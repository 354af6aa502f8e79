"""The server and every way in."""
