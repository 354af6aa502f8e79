"""Whose turn it is: a pure state machine."""
