"""`offhook eval`: scenarios that are played against an agent, checked and reported."""
