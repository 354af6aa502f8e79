"""offhook beside Pipecat, measured from the caller's end of a real call. See README.md."""
