"""Serves the page, its modules and Plotly. They hold no data, so they need no token."""

import base64
import hashlib
import importlib.util
import mimetypes
from pathlib import Path

from fastapi import APIRouter, Request, Response
from starlette.staticfiles import StaticFiles

STATIC = Path(__file__).parent / "static"

# Plotly makes empty <style> elements, and fills them through the CSS object model.
_EMPTY = base64.b64encode(hashlib.sha256().digest()).decode()
POLICY = (
    f"default-src 'none'; script-src 'self'; style-src 'self' 'sha256-{_EMPTY}'; "
    "img-src 'self' blob: data:; connect-src 'self'; base-uri 'none'; form-action 'none'; "
    "frame-ancestors 'none'"
)
HEADERS = {
    # Asked for again each time, or an upgrade could leave a browser with modules of two releases.
    "Cache-Control": "no-cache",
    "Content-Security-Policy": POLICY,
    "Referrer-Policy": "same-origin",
}

# A browser runs no module of another type, and some systems' tables give one.
mimetypes.add_type("text/javascript", ".js")

router = APIRouter(include_in_schema=False)


def _plotly_folder() -> Path:
    """Found without importing the package, which the API process has no room for."""
    package = importlib.util.find_spec("plotly")
    if package is None or package.origin is None:
        raise ModuleNotFoundError("The dashboard needs plotly: install bnode's dependencies.")
    return Path(package.origin).parent / "package_data"


@router.api_route("/", methods=["GET", "HEAD"])
async def send_page(request: Request) -> Response:
    return await _send(STATIC, "index.html", request)


@router.get("/dashboard/plotly.js")
async def send_plotly(request: Request) -> Response:
    return await _send(_plotly_folder(), "plotly.min.js", request)


@router.get("/dashboard/static/{path:path}")
async def send_file(path: str, request: Request) -> Response:
    return await _send(STATIC, path, request)


async def _send(folder: Path, path: str, request: Request) -> Response:
    response = await StaticFiles(directory=folder).get_response(path, request.scope)
    response.headers.update(HEADERS)
    return response
