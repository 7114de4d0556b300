"""An HTTP relay in front of a forge on loopback, which counts requests and injects faults."""

import contextlib
import threading
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlsplit

_OWN_HEADERS = ("connection", "content-length", "transfer-encoding")


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        body = self.rfile.read(int(self.headers["Content-Length"] or 0))
        self.server.requests.append(f"{self.command} {self.path}")

        def forward():
            with contextlib.closing(HTTPConnection(self.server.target, timeout=120)) as forge:
                forge.request(self.command, self.path, body, dict(self.headers))
                reply = forge.getresponse()
                return reply.status, reply.getheaders(), reply.read()

        if answer := self.server.handle(self, forward):
            status, headers, content = answer
            with contextlib.suppress(ConnectionError):
                self.send_response_only(status)
                for name, value in headers:
                    if name.lower() not in _OWN_HEADERS:
                        self.send_header(name, value)
                self.send_header("Content-Length", str(len(content)))
                self.end_headers()
                self.wfile.write(content)

    def do_POST(self):
        self.do_GET()

    def do_PATCH(self):
        self.do_GET()

    def log_message(self, *_):
        pass


@contextlib.contextmanager
def relaying(url):
    """Set `handle(request, forward)` to return a status, headers and a body, or None to hang up."""
    with ThreadingHTTPServer(("127.0.0.1", 0), _Handler) as server:
        server.target, server.requests = urlsplit(url).netloc, []
        server.handle = lambda request, forward: forward()
        server.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()
