"""`offhook eval`: scenarios, their checks, and their reports."""
