"""The phone page and its files."""

from pathlib import Path

from aiohttp import web

from offhook.http.errors import Refusal
from offhook.http.routes import Allow, allow

_FOLDER = Path(__file__).parents[1] / "web"
_TYPES = {
    ".html": "text/html",
    ".js": "text/javascript",
    ".css": "text/css",
    ".svg": "image/svg+xml",
}
_ADD_SLASH = "'sha256-Y0XQXim+tYaQcAlmS1dYZNrXaA35dbh2JJjuetb29NM='"  # index.html's inline script
_HEADERS = {
    "Content-Security-Policy": (
        f"default-src 'self'; script-src 'self' {_ADD_SLASH}; frame-ancestors 'self'"
    ),
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-cache",
    "Access-Control-Allow-Origin": "*",  # so that other pages can import the client module
}


def routes() -> list[web.RouteDef]:
    files = {path.name: path for path in _FOLDER.iterdir() if path.suffix in _TYPES}

    async def serve(request: web.Request) -> web.FileResponse:
        if (path := files.get(request.match_info.get("name", "index.html"))) is None:
            raise Refusal(404, "there is no such file")
        return web.FileResponse(path, headers={**_HEADERS, "Content-Type": _TYPES[path.suffix]})

    # Under a prefix, the empty path is the prefix without its slash.
    return [web.get(path, allow(Allow.ANYONE, serve)) for path in ("", "/", "/web/{name}")]
