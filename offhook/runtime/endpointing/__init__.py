"""How likely it is that a caller who pauses has finished."""
