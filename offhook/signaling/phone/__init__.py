"""Telephone calls: Twilio, Telnyx and Asterisk, each a thin transport over the same call."""
