"""From a name to an engine, and what the engines of every kind share."""
