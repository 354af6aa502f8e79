"""A live call's audio and events, on one kind of wire each."""
