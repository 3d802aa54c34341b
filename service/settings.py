"""Where the service keeps its state, and the token that guards it."""

import os
import re
import secrets
from dataclasses import dataclass, field
from pathlib import Path

from bnode.posterior.stores import LocalStore, Store, open_store
from bnode.spec.home import home_folder

JOBS, DRAWS = "jobs", "draws"

# The settings that are whole numbers, and the least that each may be.
LEAST = {
    "cpu_slots": 1,
    "gpu_slots": 1,
    "ray_cpus": 1,
    "max_retries": 0,
    "heartbeat_seconds": 2,
    "stall_seconds": 1,
    "max_queued_jobs": 1,
    "max_streams": 1,
    "quota_bytes": 0,
    "store_wait_seconds": 0,
    "sweep_seconds": 1,
    "abandon_draws": 0,
}


class StartupError(RuntimeError):
    """The service cannot start. The message names the cause and the mend."""


@dataclass(frozen=True)
class Settings:
    home: Path
    data_folder: Path
    cpu_slots: int = 1
    """How many jobs may run on the CPU at once."""
    gpu_slots: int = 4
    """And on each GPU, if its memory holds them."""
    max_retries: int = 3
    heartbeat_seconds: int = 60
    """A worker that has not written for this long is lost."""
    stall_seconds: int = 1800
    """A worker that has not advanced for this long has hung."""
    max_queued_jobs: int = 1000
    max_streams: int = 100
    """Event streams and downloads that are open at once, on this server."""
    quota_bytes: int = 0
    """For all jobs' shards and checkpoints together. 0 is no limit."""
    store_wait_seconds: int = 600
    """How long a job waits for a store that is full or out of reach."""
    sweep_seconds: int = 600
    abandon_draws: int = 0
    """Unless it is 0, a store is accepted that lacks draws which the database lists."""
    store_url: str = field(default="", repr=False)
    """Empty for the home."""
    allowed_hosts: tuple[str, ...] = ()
    """The names under which the server is reached, each with its port if it has an unusual one."""
    database_url: str | None = field(default=None, repr=False)
    """Of PostgreSQL. It may hold a password, so `environment` leaves it out."""
    ray_address: str | None = None
    ray_cpus: int = 1
    """The cores that a job on the CPU asks of Ray."""

    @classmethod
    def from_environment(cls, home: Path | None = None) -> "Settings":
        home = home_folder(home)
        data_folder = Path(os.environ.get("BNODE_DATA_DIR") or home / "datasets")
        numbers = {name: _number(name, least) for name, least in LEAST.items()}
        given = {name: number for name, number in numbers.items() if number is not None}
        return cls(
            home,
            data_folder.expanduser().resolve(),
            store_url=os.environ.get("BNODE_STORE_URL", "").strip(),
            allowed_hosts=_allowed_hosts(),
            ray_address=os.environ.get("BNODE_RAY_ADDRESS", "").strip() or None,
            database_url=os.environ.get("BNODE_DATABASE_URL", "").strip() or None,
            **given,
        )

    def environment(self) -> dict[str, str]:
        """The variables from which another process would get these settings."""
        numbers = {_variable(name): str(getattr(self, name)) for name in LEAST}
        folders = {"BNODE_HOME": str(self.home), "BNODE_DATA_DIR": str(self.data_folder)}
        return numbers | folders | {"BNODE_STORE_URL": self.store_url}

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

    def stored_token(self) -> str | None:
        try:
            return self.token_file.read_text("utf-8").strip() or None
        except FileNotFoundError:
            return None

    def ensure_token(self) -> str:
        """BNODE_TOKEN, or else the home's own token, which is made at the first start."""
        token = token_from_environment() or self.stored_token()
        if token is None:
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


def job_files(job_id: str) -> str:
    """A job's folder in the store, for its checkpoint, and in the home, for its log."""
    return f"{JOBS}/{job_id}"


def shard_files(job_id: str) -> str:
    return f"{job_files(job_id)}/{DRAWS}"


def _variable(setting: str) -> str:
    return f"BNODE_{setting.upper()}"


def _number(setting: str, least: int) -> int | None:
    if not (text := os.environ.get(_variable(setting), "").strip()):
        return None
    if not (text.isdecimal() and len(text) < 19 and int(text) >= least):
        raise StartupError(
            f"{_variable(setting)} is {text!r:.60}: make it a whole number of at least {least}."
        )
    return int(text)


def _allowed_hosts() -> tuple[str, ...]:
    hosts = tuple(os.environ.get("BNODE_ALLOWED_HOSTS", "").replace(",", " ").split())
    if not all(re.fullmatch(r"([\w.-]+|\[[\w:.]+\])(:\d+)?", host, re.ASCII) for host in hosts):
        raise StartupError(
            "BNODE_ALLOWED_HOSTS holds ASCII names with no scheme, path or wildcard: write it like "
            "bnode.example.org,gpu-box:8443."
        )
    return hosts


def token_from_environment() -> str | None:
    return os.environ.get("BNODE_TOKEN", "").strip() or None


def environment_without_token() -> dict[str, str]:
    """For a child process, which has no use for these and must not be able to leak them."""
    withheld = "BNODE_TOKEN", "BNODE_DATABASE_URL", "RAY_AUTH_TOKEN"
    return {name: value for name, value in os.environ.items() if name not in withheld}


def is_sendable(token: str) -> bool:
    return token.isascii() and token.isprintable()
