"""Speech-to-speech models, which hear the caller and answer in their own voice."""
