"""A loopback proxy that drops connections in the middle of their answers."""

import contextlib
import select
import socket
import socketserver
import threading
from urllib.parse import urlsplit


class CuttingProxy(socketserver.ThreadingTCPServer):
    """Cuts after each of `cuts` bytes in turn. With `stays_down`, the last cut is for good."""

    daemon_threads = True

    def __init__(self, upstream_url, cuts=(), stays_down=False, on_cut=lambda: None):
        super().__init__(("127.0.0.1", 0), Relay)
        self.upstream = "127.0.0.1", urlsplit(upstream_url).port
        self.url = f"http://127.0.0.1:{self.server_address[1]}"
        self.cuts, self.stays_down, self.on_cut = list(cuts), stays_down, on_cut
        self.relayed_bytes = 0

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def verify_request(self, *_):
        return bool(self.cuts) or not self.stays_down

    def let_through(self, data):
        """What to send of `data`, and whether to go on."""
        whole = not self.cuts or len(data) < self.cuts[0]
        if not whole:
            data = data[: self.cuts.pop(0)]
            self.on_cut()
        elif self.cuts:
            self.cuts[0] -= len(data)
        self.relayed_bytes += len(data)
        return data, whole


class Relay(socketserver.BaseRequestHandler):
    def handle(self):
        upstream = socket.create_connection(self.server.upstream)
        with upstream, contextlib.suppress(ConnectionError):
            while self.relay(upstream):
                pass

    def relay(self, upstream):
        source = select.select([self.request, upstream], [], [])[0][0]
        if not (data := source.recv(1 << 16)):
            return False
        if source is self.request:
            upstream.sendall(data)
            return True
        data, going_on = self.server.let_through(data)
        self.request.sendall(data)
        return going_on
