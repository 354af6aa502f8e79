from offhook.core.transcriber import *  # noqa: F403
