"""The speech API, as vLLM-Omni and OpenAI serve it."""
