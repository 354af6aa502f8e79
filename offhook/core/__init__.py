"""The interfaces, events, clock and workers that every other folder shares."""
