"""OpenAI's Realtime protocol, as a translation onto an ordinary call."""
