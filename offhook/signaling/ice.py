"""The STUN and TURN servers that callers are told of."""

from aiohttp import web

from offhook.settings import Settings

PATH = "/v1/ice"


def routes(settings: Settings) -> list[web.RouteDef]:
    return []
