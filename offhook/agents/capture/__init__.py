"""`call.ask`: getting a checked value of a given type from the caller."""
