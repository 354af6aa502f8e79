"""Calling a server: `offhook call`, and scripted callers."""
