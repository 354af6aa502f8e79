"""Telephone calls over a carrier's WebSocket or Asterisk's AudioSocket."""
