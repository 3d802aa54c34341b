"""Starts and stops the whole service: the home, the scheduler and the HTTP server."""

import fcntl
import socket
import threading
from collections.abc import Iterator
from contextlib import closing, contextmanager, nullcontext, suppress
from functools import partial
from importlib import metadata

import uvicorn
from fastapi import Depends, FastAPI
from sqlalchemy.exc import DatabaseError

from bnode.posterior.stores import LocalStore
from bnode.service.dashboard import files, session
from bnode.service.dashboard.passes import OWNER
from bnode.service.database import sqlite
from bnode.service.database.connection import Database, explain_failure
from bnode.service.database.migrations import upgrade
from bnode.service.devices import CPU, Hardware
from bnode.service.local_servers import announce
from bnode.service.prediction.predictor import Predictors
from bnode.service.routes import (
    datasets,
    jobs,
    metrics,
    monitoring,
    netcdf,
    observations,
    prediction,
    samples,
    spec_text,
    submission,
    system,
    tokens,
)
from bnode.service.routes.access import authorise
from bnode.service.routes.context import Service
from bnode.service.routes.gate import Gate
from bnode.service.routes.problems import handle_errors
from bnode.service.scheduling.executor import Executor
from bnode.service.scheduling.local import LocalExecutor
from bnode.service.scheduling.ray.cluster import Cluster
from bnode.service.scheduling.ray.executor import RayExecutor
from bnode.service.scheduling.scheduler import Scheduler
from bnode.service.settings import JOBS, Settings, StartupError
from bnode.service.storage.housekeeping import housekeeping
from bnode.service.storage.ownership import claim_store, notice_lost_database
from bnode.spec.home import make_private

ROUTES = (
    *(datasets, jobs, metrics, monitoring, observations, prediction, samples, netcdf),
    *(spec_text, submission, system, tokens),
)
# How long downloads in flight may take to finish at shutdown.
SHUTDOWN_SECONDS = 5
# Longer than clients and proxies keep an idle connection, or a request could meet its closing.
KEEP_ALIVE_SECONDS = 75


class Server(uvicorn.Server):
    """Listens from the moment that it is made, and answers once it is run."""

    def __init__(self, settings: Settings, host: str, port: int, *, spare: bool = True) -> None:
        """`spare` keeps a worker ready, so that the next job starts sooner."""
        self._service, self._spare = open_service(settings), spare
        self._listener = _listen(host, port)
        self.token = self._service.token
        authority = f"[{host}]" if ":" in host else host
        self.url = f"http://{authority}:{self._listener.getsockname()[1]}"
        app = create_app(self._service, host)
        config = uvicorn.Config(
            app,
            log_level="warning",
            timeout_keep_alive=KEEP_ALIVE_SECONDS,
            timeout_graceful_shutdown=SHUTDOWN_SECONDS,
        )
        super().__init__(config)

    def sign_in_link(self) -> str:
        """A new link, which signs one browser in to the dashboard as the owner."""
        # Browsers do not open the address that stands for every interface.
        url = self.url.replace("//0.0.0.0:", "//127.0.0.1:").replace("//[::]:", "//[::1]:")
        return f"{url}/{session.issue_link(self._service, OWNER).fragment}"

    def run_until_stopped(self, *, scheduling: bool = True) -> None:
        """Serves until a signal. Running jobs go on afterwards, and the next server finds them."""
        service = self._service
        executor = executor_for(service, spare=self._spare)
        scheduler = Scheduler(service.settings, service.database, executor, service.hardware)
        with (
            # uvicorn would die of its SIGTERM at once, perhaps during the scheduler's commit.
            self.capture_signals(),
            closing(service.database),
            announce(service.settings.home, self._listener, service.local_key),
            housekeeping(service.settings, service.database),
            closing(executor),
            scheduler.running() if scheduling else nullcontext(),
        ):
            self.run(sockets=[self._listener])

    @contextmanager
    def in_background(self, *, scheduling: bool = True) -> Iterator[None]:
        """Serves in another thread for the length of a `with` block."""
        thread = threading.Thread(
            target=partial(self.run_until_stopped, scheduling=scheduling),
            name="server",
            daemon=True,
        )
        thread.start()
        try:
            yield
        finally:
            self.should_exit = True
            thread.join()

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        self._service.stopping.set()
        await self._service.predictors.close()
        await super().shutdown(sockets)


def open_service(settings: Settings, *, recovering: bool = False) -> Service:
    """Prepares the home, the database and the store, or raises a StartupError.

    `recovering` lets a new database take the place of one that is lost.
    """
    if settings.ray_address and not settings.database_url:
        raise StartupError(
            "BNODE_RAY_ADDRESS needs BNODE_DATABASE_URL too, as machines cannot share SQLite."
        )
    cluster = Cluster(settings.ray_address) if settings.ray_address else None
    try:
        make_private(settings.home)
        with (settings.home / "start.lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)  # Servers that start together must agree on a token.
            if not settings.database_url:
                if not recovering:
                    notice_lost_database(settings)
                sqlite.prepare(settings.database_file)
            token, database = settings.ensure_token(), Database(settings)
            upgrade(database)
            claim_store(settings, database, recovering=recovering)
            _make_data_private(settings)
    except OSError as error:
        raise StartupError(
            f"Cannot use {settings.home} as the home ({error}): choose another with --home."
        ) from None
    except DatabaseError as error:
        raise StartupError(explain_failure(settings, error)) from None
    hardware = Hardware.discover()
    predictors = Predictors(hardware, settings.home)
    return Service(settings, database, cluster or hardware, predictors, token)


def create_app(service: Service, host: str) -> FastAPI:
    """The routes and the dashboard, behind the checks of the host's name and of the token."""
    app = FastAPI(title="bnode", version=metadata.version("bnode"), docs_url=None, redoc_url=None)
    app.state.service = service
    service.catalog.uploads.sweep()
    handle_errors(app)
    app.add_middleware(Gate, listening_on=host, allowed_hosts=service.settings.allowed_hosts)
    for routes in ROUTES:
        app.include_router(routes.router, prefix="/v1", dependencies=[Depends(authorise)])
    app.include_router(system.prometheus_router, dependencies=[Depends(authorise)])
    app.include_router(session.router)
    app.include_router(files.router)

    @app.get("/healthz", tags=["system"])
    async def check_health() -> dict[str, str]:
        return {"status": "ok"}

    return app


def executor_for(service: Service, *, spare: bool = True) -> Executor:
    """The executor that runs the service's jobs, on this machine or on a Ray cluster."""
    if isinstance(service.hardware, Hardware):
        # Beside a GPU, most dynamics jobs still choose the CPU.
        devices = [*list(service.hardware.gpus)[:1], CPU] if spare else []
        return LocalExecutor(service.settings, service.hardware, devices)
    return RayExecutor(service.settings, service.hardware)


def _make_data_private(settings: Settings) -> None:
    """Makes private what the home's mode does not cover: files that get moved, and a store."""
    for file in (settings.database_file, settings.token_file):
        with suppress(OSError):  # It may be absent, or mounted read-only.
            file.chmod(0o600)
    if settings.store_url and isinstance(store := settings.store, LocalStore):
        try:
            make_private(store.root / JOBS)
        except OSError as error:
            raise StartupError(f"Cannot keep draws in BNODE_STORE_URL ({error}).") from None


def _listen(host: str, port: int) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        listener = socket.create_server((host, port), family=family)
    except OSError as error:
        raise StartupError(
            f"Cannot listen on {host}:{port} ({error.strerror}): choose another --host or --port."
        ) from None
    # Connections inherit this. Without it each small response waits for a delayed ACK.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener
