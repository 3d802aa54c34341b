"""Serves the page, its modules and Plotly. They hold no data, so they need no token."""

import base64
import hashlib
import importlib.util
import mimetypes
from pathlib import Path

from fastapi import APIRouter, Request, Response
from fastapi.responses import HTMLResponse
from starlette.staticfiles import StaticFiles

STATIC = Path(__file__).parent / "static"
PLOTLY = "plotly.min.js"

# Plotly makes empty <style> elements, and fills them through the CSS object model.
_EMPTY = base64.b64encode(hashlib.sha256().digest()).decode()
POLICY = (
    f"default-src 'none'; script-src 'self'; style-src 'self' 'sha256-{_EMPTY}'; "
    "img-src 'self' blob: data:; connect-src 'self'; base-uri 'none'; form-action 'none'; "
    "frame-ancestors 'none'"
)
HEADERS = {"Content-Security-Policy": POLICY, "Referrer-Policy": "same-origin"}
FOR_GOOD = "max-age=31536000, immutable"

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
def send_page() -> Response:
    page = (STATIC / "index.html").read_text("utf-8").replace("{edition}", _edition())
    return HTMLResponse(page, headers=HEADERS | {"Cache-Control": "no-cache"})


@router.get("/dashboard/{edition}/{path:path}")
async def send_file(path: str, request: Request) -> Response:
    folder = _plotly_folder() if path == PLOTLY else STATIC
    response = await StaticFiles(directory=folder).get_response(path, request.scope)
    response.headers.update(HEADERS | {"Cache-Control": FOR_GOOD})
    return response


def _edition() -> str:
    """Part of each file's address. It changes with any of them, so a browser can keep them all."""
    digest = hashlib.sha256(str((_plotly_folder() / PLOTLY).stat().st_size).encode())
    for file in sorted(STATIC.rglob("*.*")):
        digest.update(file.read_bytes())
    return digest.hexdigest()[:12]
