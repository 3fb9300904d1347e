"""The web page at `/`. Its Content-Security-Policy allows only this server's own files."""

from pathlib import Path

from fastapi import APIRouter
from starlette.requests import Request
from starlette.responses import Response

FILE_BY_PATH = {
    "/": ("index.html", "text/html"),
    "/page.css": ("page.css", "text/css"),
    "/page.js": ("page.js", "text/javascript"),
    "/capture.js": ("capture.js", "text/javascript"),
}
_STATIC_DIRECTORY = Path(__file__).with_name("static")
_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; "
        "img-src data:; base-uri 'none'; form-action 'none'; frame-ancestors 'none'"
    ),
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-cache",
}

router = APIRouter()


async def get_static_file(request: Request) -> Response:
    name, media_type = FILE_BY_PATH[request.scope["route"].path]
    return Response((_STATIC_DIRECTORY / name).read_bytes(), 200, _HEADERS, media_type)


for path in FILE_BY_PATH:
    router.add_api_route(path, get_static_file)
