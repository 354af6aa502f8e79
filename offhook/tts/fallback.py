from offhook.engines.fallback import FallbackSynthesizer as FallbackVoice  # noqa: F401
