"""Where the service keeps its state, and the token that guards it."""

import os
import re
import secrets
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any

from bnode.posterior.stores import LocalStore, Store, open_store
from bnode.spec.home import home_folder

JOBS, DRAWS = "jobs", "draws"


class StartupError(RuntimeError):
    """The service cannot start. The message names the cause and the fix."""


@dataclass(frozen=True)
class Settings:
    """The server's settings. The variable BNODE_CPU_SLOTS sets `cpu_slots`, and so on."""

    home: Path
    data_folder: Path
    """Where built-in data sets are kept. Its variable is BNODE_DATA_DIR."""
    cpu_slots: int = field(default=1, metadata={"minimum": 1})
    """How many jobs may run on the CPU at once."""
    gpu_slots: int = field(default=4, metadata={"minimum": 1})
    """How many jobs may run on each GPU at once, if its memory holds them."""
    max_retries: int = 3
    """How often a job is started again after losing its worker, with no checkpoint in between."""
    heartbeat_seconds: int = field(default=60, metadata={"minimum": 2})
    """A worker that has not written for this long is lost."""
    stall_seconds: int = field(default=1800, metadata={"minimum": 1})
    """A worker that has not advanced for this long has hung."""
    max_queued_jobs: int = field(default=1000, metadata={"minimum": 1})
    max_streams: int = field(default=100, metadata={"minimum": 1})
    """How many event streams and downloads may be open at once on this server."""
    quota_bytes: int = 0
    """The most that all jobs' shards and checkpoints may take together. 0 is no limit."""
    store_wait_seconds: int = 600
    """How long a job waits for a store that is full or out of reach."""
    sweep_seconds: int = field(default=600, metadata={"minimum": 1})
    """The time between two sweeps of the store."""
    abandon_draws: int = 0
    """If it is not 0, the server starts even on a store that lacks draws of its jobs."""
    store_url: str = field(default="", repr=False)
    """Where draws and checkpoints are kept. If it is empty, they are kept in the home."""
    allowed_hosts: tuple[str, ...] = ()
    """The names under which the server is reached, each with its port if it has an unusual one."""
    database_url: str | None = field(default=None, repr=False)
    """The URL of a PostgreSQL database. Without one, the database is a SQLite file in the home."""
    ray_address: str | None = None
    """The head of the Ray cluster that runs the jobs. Without one, they run on this machine."""
    ray_cpus: int = field(default=1, metadata={"minimum": 1})
    """The cores that a job on the CPU asks of Ray."""

    @classmethod
    def from_environment(cls, home: Path | None = None) -> "Settings":
        """Reads the BNODE_ variables, or raises a StartupError. `home` overrides BNODE_HOME."""
        home = home_folder(home)
        data_folder = Path(os.environ.get("BNODE_DATA_DIR") or home / "datasets")
        numbers: dict[str, Any] = {
            name: _number(name, minimum) for name, minimum in _MINIMUMS.items() if _text(name)
        }
        return cls(
            home,
            data_folder.expanduser().resolve(),
            store_url=_text("store_url"),
            allowed_hosts=_allowed_hosts(),
            ray_address=_text("ray_address") or None,
            database_url=_text("database_url") or None,
            **numbers,
        )

    def environment(self) -> dict[str, str]:
        """The variables that give a worker these settings, except the database's secret URL."""
        names = "home", "store_url", *_MINIMUMS
        variables = {_variable(name): str(getattr(self, name)) for name in names}
        return variables | {"BNODE_DATA_DIR": str(self.data_folder)}

    @property
    def database_file(self) -> Path:
        return self.home / "bnode.sqlite"

    @property
    def token_file(self) -> Path:
        return self.home / "token"

    @property
    def uploads_folder(self) -> Path:
        return self.home / "uploads"

    @property
    def store(self) -> Store:
        return open_store(self.store_url) if self.store_url else LocalStore(self.home)

    def job_folder(self, job_id: str) -> Path:
        return self.home / job_files(job_id)

    def log_file(self, job_id: str) -> Path:
        return self.job_folder(job_id) / "worker.log"

    def ensure_token(self) -> str:
        """BNODE_TOKEN, or else the home's own token, which is made at the first start."""
        token = token_from_environment()
        if not token and self.token_file.exists():
            token = self.token_file.read_text("utf-8").strip()
        if not token:
            token = secrets.token_urlsafe(32)
            self.token_file.unlink(missing_ok=True)
            self.token_file.touch(mode=0o600, exist_ok=False)
            self.token_file.write_text(f"{token}\n", "utf-8")
        if not is_sendable(token):
            raise StartupError(
                f"The token, from BNODE_TOKEN or {self.token_file}, cannot travel in an HTTP "
                "header: use printable ASCII characters only."
            )
        return token


_MINIMUMS = {
    each.name: each.metadata.get("minimum", 0) for each in fields(Settings) if each.type is int
}


def job_files(job_id: str) -> str:
    """A job's folder in the store, for its checkpoint, and in the home, for its log."""
    return f"{JOBS}/{job_id}"


def shard_files(job_id: str) -> str:
    """The folder of a job's shards in the store."""
    return f"{job_files(job_id)}/{DRAWS}"


def _variable(setting: str) -> str:
    return f"BNODE_{setting.upper()}"


def _text(setting: str) -> str:
    return os.environ.get(_variable(setting), "").strip()


def _number(setting: str, minimum: int) -> int:
    if not ((text := _text(setting)).isdecimal() and len(text) < 19 and int(text) >= minimum):
        raise StartupError(
            f"{_variable(setting)} is {text!r:.60}: make it a whole number of at least {minimum}."
        )
    return int(text)


def _allowed_hosts() -> tuple[str, ...]:
    hosts = tuple(_text("allowed_hosts").replace(",", " ").split())
    if not all(re.fullmatch(r"([\w.-]+|\[[\w:.]+\])(:\d+)?", host, re.ASCII) for host in hosts):
        raise StartupError(
            "BNODE_ALLOWED_HOSTS holds ASCII names with no scheme, path or wildcard: write it like "
            "bnode.example.org,gpu-box:8443."
        )
    return hosts


def token_from_environment() -> str | None:
    return _text("token") or None


def environment_without_token() -> dict[str, str]:
    """This process's environment without the secrets that no child process should inherit."""
    withheld = "BNODE_TOKEN", "BNODE_DATABASE_URL", "RAY_AUTH_TOKEN"
    return {name: value for name, value in os.environ.items() if name not in withheld}


def is_sendable(token: str) -> bool:
    """Whether a token can travel in an HTTP header."""
    return token.isascii() and token.isprintable()
