"""PCM, codecs, voice activity and pacing."""
