"""HTTP servers on loopback, and one that relays to a store and injects faults."""

import contextlib
import http.client
import itertools
import socket
import struct
import threading
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_GET(self):
        self.body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        with contextlib.suppress(ConnectionError):
            self.server.answer(self)

    do_HEAD = do_PUT = do_POST = do_DELETE = do_GET  # noqa: N815

    def reply(self, status, body=b"", headers=()):
        self.send_response_only(status)
        for name, value in {"Content-Length": len(body), **dict(headers)}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(b"" if self.command == "HEAD" else body)

    def log_message(self, *_):
        pass


class Server(ThreadingHTTPServer):
    request_queue_size = 1024

    def __init__(self, tls=None):
        super().__init__(("127.0.0.1", 0), Handler)
        self.socket = tls.wrap_socket(self.socket, server_side=True) if tls else self.socket
        self.url = f"{'https' if tls else 'http'}://127.0.0.1:{self.server_port}"
        self.closing = threading.Event()
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def server_close(self):
        self.closing.set()
        self.shutdown()
        super().server_close()

    def handle_error(self, *_):
        """Clients hang up when they are killed or have had enough."""


@dataclass
class Exchange:
    method: str
    path: str
    bytes: int


class Relay(Server):
    """`fault` is asked about each request, and gives a fault's name, a status, or None."""

    def __init__(self, port):
        super().__init__()
        self.port = port
        self.fault = lambda request: None
        self.log = []

    def downloads(self, part=""):
        """The reads of objects, as opposed to listings, whose path holds `part`."""
        return [
            it for it in self.log if it.method == "GET" and "?" not in it.path and part in it.path
        ]

    def fetched(self, part=""):
        return sum(it.bytes for it in self.downloads(part))

    def kill_after(self, process, count, counts):
        """Once `count` requests for which `counts` holds have passed, the next one is fatal."""
        seen = itertools.count()

        def fault(request):
            if counts(request) and next(seen) >= count and process.poll() is None:
                process.kill()
                return 503
            return None

        self.fault = fault

    def answer(self, request):
        fault = self.fault(request)
        if fault == "expired":
            # S3 quotes the token.
            secret = request.headers.get("X-Amz-Security-Token")
            document = f"<Error><Code>ExpiredToken</Code><Token-0>{secret}</Token-0></Error>"
            return request.reply(400, document.encode())
        if isinstance(fault, int):
            return request.reply(fault, b"<Error><Code>SlowDown</Code></Error>")
        with contextlib.closing(http.client.HTTPConnection("127.0.0.1", self.port)) as store:
            store.request(
                request.command, request.path, request.body or None, dict(request.headers)
            )
            reply = store.getresponse()
            body = reply.read()
        skipped = ("Transfer-Encoding", "Connection")
        headers = {
            name.title(): it for name, it in reply.getheaders() if name.title() not in skipped
        }
        if fault is None:
            self.log.append(Exchange(request.command, request.path, len(body)))
            return request.reply(reply.status, body, headers)
        if fault in ("stall", "cut"):
            request.reply(
                reply.status, body[: len(body) // 2], {"Content-Length": len(body), **headers}
            )
        if fault in ("stall", "silence"):
            self.closing.wait(60)
        # Closing without lingering sends a reset.
        request.connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
        request.connection.close()
        request.close_connection = True
        return None
