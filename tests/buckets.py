"""A real S3 server, SeaweedFS, which listens on loopback only and reports to nobody."""

import json
import os
import socket
import subprocess
from contextlib import ExitStack, suppress

from bnode.posterior.stores import StoreError, open_store
from tests.programs import require_extra, require_program
from tests.serving import until

HOST, BUCKET = "127.0.0.1", "draws"
KEY_ID, SECRET = "dummy-key-id", "dummy-secret-key"
PARTS = ("master", "volume", "filer", "s3")


class S3Server:
    def __init__(self, folder):
        require_extra("s3", "obstore")
        self._weed, self._folder = require_program("weed"), folder
        self.process = None
        options = [f"{part}.port{kind}" for part in PARTS for kind in ("", ".grpc")]
        self._ports = dict(zip(options, _free_ports(len(options)), strict=True))
        self.address = HOST, self._ports["s3.port"]
        self.environment = {
            "AWS_ENDPOINT_URL": f"http://{HOST}:{self._ports['s3.port']}",
            "AWS_ACCESS_KEY_ID": KEY_ID,
            "AWS_SECRET_ACCESS_KEY": SECRET,
            "NO_PROXY": HOST,
        }
        credentials = [{"accessKey": KEY_ID, "secretKey": SECRET}]
        identity = {"name": "tests", "credentials": credentials, "actions": ["Admin"]}
        (folder / "s3.json").write_text(json.dumps({"identities": [identity]}))

    def configure(self, patch):
        """Leaves this process no AWS setting but this server's."""
        for name in [name for name in os.environ if name.startswith("AWS_")]:
            patch.delenv(name)
        for name, value in self.environment.items():
            patch.setenv(name, value)

    def start(self):
        """The process must be configured, to see the bucket come up."""
        if self.process:
            return
        options = self._ports | {
            "dir": self._folder,
            "ip": HOST,
            "ip.bind": HOST,
            "master.telemetry": "false",
            "master.peers": "none",
            "master.volumeSizeLimitMB": 256,
            "volume.max": 40,
            "volume.minFreeSpace": "10MiB",
            "filer.localSocket": "filer.sock",
            "s3.localSocket": "s3.sock",
            "s3.config": "s3.json",
            "s3.port.iceberg": 0,
        }
        with (self._folder / "weed.log").open("ab") as log:
            self.process = subprocess.Popen(
                [self._weed, "server", "-s3", *(f"-{k}={v}" for k, v in options.items())],
                cwd=self._folder,
                env={"HOME": str(self._folder), "TMPDIR": str(self._folder)},
                stdout=log,
                stderr=log,
            )
        until(self._takes_writes)

    def stop(self):
        if self.process:
            self.process.kill()
            self.process.wait()
            self.process = None

    def _takes_writes(self):
        assert self.process.poll() is None, (self._folder / "weed.log").read_text()[-2000:]
        with suppress(StoreError):
            # An administrator's first write makes the bucket.
            (store := open_store(f"s3://{BUCKET}")).write("probe", b"up")
            return store.read("probe", 0, 2) == b"up"
        return False


def _free_ports(count):
    with ExitStack() as stack:
        sockets = [stack.enter_context(socket.create_server((HOST, 0))) for _ in range(count)]
        return [each.getsockname()[1] for each in sockets]
