"""Voices on another server."""
