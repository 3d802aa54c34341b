"""A real Ray cluster of a head and one more node, each with one core.

A head asks cloud metadata addresses and a usage server at its start, even with usage statistics
off. So Ray is only ever started here: with no route out, and told that it is on no cloud.
"""

import contextlib
import itertools
import os
import secrets
import subprocess
import sys
import tempfile
from pathlib import Path

import httpx
import psutil

from tests.network_namespace import NetworkNamespace
from tests.programs import require_extra
from tests.serving import until

DASHBOARD_PORT, HEAD_IP = 8265, "127.0.0.2"
# In place of Ray's 15 minutes.
PENDING_SECONDS = 20


class RayCluster:
    """The second node is said to have a GPU."""

    def __init__(self, **node_environment):
        require_extra("ray", "ray")
        self.token, self._node_environment = secrets.token_hex(32), node_environment
        self._numbers, self.nodes = itertools.count(), {}

    def __enter__(self):
        with contextlib.ExitStack() as stack:
            # Not under pytest's folder, whose path is too long for Ray's Unix sockets.
            self._home = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="ray")))
            (self._home / "ray_bootstrap_config.yaml").write_text("provider: {type: local}\n")
            stack.callback(lambda: [node.wait() for node in self.nodes.values()])
            self.network = stack.enter_context(NetworkNamespace(DASHBOARD_PORT))
            self.address = f"http://127.0.0.1:{self.network.outer_port}"
            options = {"headers": {"Authorization": f"Bearer {self.token}"}, "trust_env": False}
            self.http = httpx.Client(base_url=self.address, timeout=60, **options)
            stack.enter_context(self.http)
            self._start("head", "--head", f"--temp-dir={self._home}", "--no-monitor")
            self.restore()
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *_):
        self._stack.close()

    def restore(self):
        """Starts the second node, unless it lives."""
        if "second" not in self.nodes:
            until(lambda: self.living() == ["head"])
            gpu = "--num-gpus=1", "--labels=ray.io/accelerator-type=Imagined"
            self._start("second", f"--address={HEAD_IP}:6379", *gpu)

    def living(self):
        with contextlib.suppress(httpx.HTTPError):
            answer = self.http.get("/nodes?view=summary").raise_for_status().json()
            nodes = (node["raylet"] for node in answer["data"]["summary"])
            return [node["nodeName"] for node in nodes if node["state"] == "ALIVE"]
        return []

    def processes_of(self, name):
        root = psutil.Process(self.nodes[name].pid)
        return [root, *root.children(recursive=True)]

    def kill_second(self):
        signal_all(self.processes_of("second"), psutil.Process.kill)
        self.nodes.pop("second").wait()

    def record(self, submission_id):
        return self.http.get(f"/api/jobs/{submission_id}").json()

    @contextlib.contextmanager
    def occupied(self, name):
        """Another user of the cluster takes that node's core."""
        request = {
            "entrypoint": "exec sleep 600",
            "entrypoint_num_cpus": 1,
            "entrypoint_resources": {name: 1},
        }

        def occupy():
            other = self.http.post("/api/jobs/", json=request).json()["submission_id"]
            until(lambda: self.record(other)["status"] != "PENDING")
            return self.record(other)["status"] == "RUNNING" and other

        other = until(occupy)
        try:
            yield
        finally:
            self.http.post(f"/api/jobs/{other}/stop")

    def _start(self, name, *options):
        self.network.assert_no_way_out()
        number, programs = next(self._numbers), Path(sys.executable).parent
        first_port = 20_000 + 1000 * number
        command = self.network.inside(
            *(programs / "ray", "start", "--block", "--disable-usage-stats", "--num-gpus=0"),
            *("--num-cpus=1", "--object-store-memory=80000000", "--include-log-monitor=false"),
            *(f"--node-name={name}", f'--resources={{"{name}": 1}}'),
            *(f"--node-ip-address=127.0.0.{2 + number}", "--dashboard-agent-listen-port=0"),
            *(f"--min-worker-port={first_port}", f"--max-worker-port={first_port + 999}"),
            *options,
        )
        environment = self._node_environment | {
            "HOME": str(self._home),
            "PATH": f"{programs}:{os.environ['PATH']}",
            "PYTHONPATH": os.environ.get("PYTHONPATH", ""),
            "NUMBA_CACHE_DIR": os.environ["NUMBA_CACHE_DIR"],
            "OMP_NUM_THREADS": "1",
            "RAY_USAGE_STATS_ENABLED": "0",
            "RAY_USAGE_STATS_REPORT_URL": "http://127.0.0.1:9",
            "RAY_AUTH_MODE": "token",
            "RAY_AUTH_TOKEN": self.token,
            "RAY_JOB_START_TIMEOUT_SECONDS": str(PENDING_SECONDS),
            "RAY_health_check_period_ms": "1000",
            "RAY_health_check_timeout_ms": "3000",
            "RAY_health_check_failure_threshold": "3",
        }
        with (log := self._home / f"{name}.log").open("w") as output:
            self.nodes[name] = node = subprocess.Popen(
                command, env=environment, cwd=self._home, stdout=output, stderr=output
            )
        until(lambda: name in self.living() or node.poll() is not None)
        assert node.poll() is None, log.read_text()


def signal_all(processes, action):
    for process in processes:
        with contextlib.suppress(psutil.NoSuchProcess):
            action(process)
