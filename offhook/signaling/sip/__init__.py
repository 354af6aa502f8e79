"""A SIP user agent. `agent.py` is the way in, and each other file is one layer under it."""
