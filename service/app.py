"""The web application: the routes and the dashboard, behind the gate and the token."""

from importlib import metadata

from fastapi import Depends, FastAPI

from bnode.service.dashboard import files, session
from bnode.service.dashboard.page_key import PageKeyFromQuery
from bnode.service.routes import (
    datasets,
    images,
    jobs,
    metrics_csv,
    monitoring,
    prediction,
    prometheus,
    report,
    resuming,
    samples,
    system,
    tokens,
)
from bnode.service.routes.access import authorise
from bnode.service.routes.capacity import hold_stream
from bnode.service.routes.context import Service
from bnode.service.routes.gate import Gate
from bnode.service.routes.outages import handle_outages
from bnode.service.routes.problems import handle_errors

ROUTES = (datasets, images, jobs, monitoring, prediction, report, resuming, system, tokens)
DOWNLOADS = (metrics_csv, samples)


def create_app(service: Service, host: str) -> FastAPI:
    app = FastAPI(title="bnode", version=metadata.version("bnode"), docs_url=None, redoc_url=None)
    app.state.service = service
    service.catalog.uploads.sweep()
    handle_errors(app)
    handle_outages(app)
    app.add_middleware(PageKeyFromQuery)
    app.add_middleware(Gate, listening_on=host, allowed_hosts=service.settings.allowed_hosts)
    for routes in (*ROUTES, *DOWNLOADS):
        checks = [Depends(authorise), *([Depends(hold_stream)] if routes in DOWNLOADS else [])]
        app.include_router(routes.router, prefix="/v1", dependencies=checks)
    app.include_router(prometheus.router, dependencies=[Depends(authorise)])
    app.include_router(session.router)
    app.include_router(files.router)

    @app.get("/healthz", tags=["system"])
    async def check_health() -> dict[str, str]:
        return {"status": "ok"}

    return app
