"""Setting up telephone calls from Twilio, Telnyx and Asterisk."""
