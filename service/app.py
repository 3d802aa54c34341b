"""The web application: the routes, behind the token."""

from importlib import metadata

from fastapi import Depends, FastAPI

from bnode.service.routes import (
    datasets,
    jobs,
    metrics_csv,
    monitoring,
    prediction,
    report,
    resuming,
    samples,
    system,
)
from bnode.service.routes.context import Service, require_token
from bnode.service.routes.problems import handle_errors

ROUTES = (datasets, jobs, metrics_csv, monitoring, prediction, report, resuming, samples, system)


def create_app(service: Service) -> FastAPI:
    app = FastAPI(title="bnode", version=metadata.version("bnode"), redoc_url=None)
    app.state.service = service
    service.catalog.uploads.sweep()
    handle_errors(app)
    for routes in ROUTES:
        app.include_router(routes.router, prefix="/v1", dependencies=[Depends(require_token)])

    @app.get("/healthz", tags=["system"])
    async def check_health() -> dict[str, str]:
        return {"status": "ok"}

    return app
