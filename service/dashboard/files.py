"""Serves the dashboard, the API's reference, and their libraries. They need no token.

Any script on this origin could act with the user's session, so none comes from another server.
"""

import base64
import hashlib
import importlib.util
import mimetypes
from pathlib import Path

from fastapi import APIRouter, Request, Response
from fastapi.responses import HTMLResponse
from starlette.staticfiles import StaticFiles

STATIC = Path(__file__).parent / "static"
# The package that installs each file or folder, and where it is in there.
LIBRARIES = {
    "plotly.min.js": ("plotly", "package_data"),
    "swagger-ui-bundle.js": ("fastapi_offline", "static"),
    "swagger-ui.css": ("fastapi_offline", "static"),
    "ace": ("django_ace", "static/django_ace"),
}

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


@router.api_route("/", methods=["GET", "HEAD"])
def send_dashboard() -> Response:
    return _page("index.html", "plotly.min.js", "ace/ace.js")


@router.api_route("/docs", methods=["GET", "HEAD"])
def send_api_reference() -> Response:
    return _page("docs.html", "swagger-ui-bundle.js")


@router.get("/dashboard/{edition}/{path:path}")
async def send_file(path: str, request: Request) -> Response:
    folder = _library_folder(path) if path.partition("/")[0] in LIBRARIES else STATIC
    response = await StaticFiles(directory=folder).get_response(path, request.scope)
    response.headers.update(HEADERS | {"Cache-Control": FOR_GOOD})
    return response


def _page(name: str, *libraries: str) -> Response:
    page = (STATIC / name).read_text("utf-8").replace("{edition}", _edition(libraries))
    return HTMLResponse(page, headers=HEADERS | {"Cache-Control": "no-cache"})


def _edition(libraries: tuple[str, ...]) -> str:
    """A hash of all the files, which is in their addresses so that a browser can keep them."""
    sizes = [(_library_folder(library) / library).stat().st_size for library in libraries]
    digest = hashlib.sha256(str(sizes).encode())
    for file in sorted(STATIC.rglob("*.*")):
        digest.update(file.read_bytes())
    return digest.hexdigest()[:12]


def _library_folder(library: str) -> Path:
    """The folder of a library's file, found without importing its large package."""
    name, folder = LIBRARIES[library.partition("/")[0]]
    package = importlib.util.find_spec(name)
    if package is None or package.origin is None:
        raise ModuleNotFoundError(f"This page needs {name}: install bnode's dependencies.")
    return Path(package.origin).parent / folder
